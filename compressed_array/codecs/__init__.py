"""One block to bytes and back."""

from .base import Codec, Encoded, Tag
from .lossless import Lossless
from .multilevel import Multilevel
from .quantize import Quantize
from .raw import Raw
from .registry import as_codec, codec_from_config
from .sz import SZ
from .zfp import ZFP

__all__ = [
    "SZ",
    "ZFP",
    "Codec",
    "Encoded",
    "Lossless",
    "Multilevel",
    "Quantize",
    "Raw",
    "Tag",
    "as_codec",
    "codec_from_config",
]
