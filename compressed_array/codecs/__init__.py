"""One block to bytes and back."""
