"""Which decoder reads each tag, and which class each stored id names."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .._extras import numcodecs
from .base import DECODERS, Codec, Tag
from .blosc import decode_blosc
from .foreign import Foreign
from .lossless import Lossless
from .multilevel import Multilevel
from .quantize import Quantize
from .raw import Raw, decode_constant, decode_raw
from .streams import decode_streams, decode_tagged
from .sz import SZ
from .zfp import ZFP

DECODERS[Tag.CONSTANT] = decode_constant
DECODERS[Tag.RAW] = decode_raw
DECODERS[Tag.BLOSC] = decode_blosc
DECODERS[Tag.QUANTIZE] = DECODERS[Tag.SPLIT] = decode_streams
DECODERS[Tag.LAYERED] = functools.partial(decode_tagged, Tag.LAYERED)
DECODERS[Tag.ZFP] = ZFP.decode_streams
DECODERS[Tag.SZ] = SZ.decode_streams
DECODERS[Tag.MULTILEVEL] = Multilevel.decode_streams

# Each is called with its config, less the id, as keyword arguments.
CLASSES: dict[str, Callable[..., Codec]] = {
    "compressed_array.raw": Raw,
    "compressed_array.lossless": Lossless,
    "compressed_array.quantize": Quantize,
    "compressed_array.multilevel": Multilevel,
    "compressed_array.zfp": ZFP,
    "compressed_array.sz": SZ,
}

# The numcodecs codecs that a file may name: none runs code or builds Python objects.
_COMPRESSORS = {"blosc", "bz2", "gzip", "lz4", "lzma", "zlib", "zstd"}
_FILTERS = {"base64", "bitround", "delta", "fixedscaleoffset", "packbits", "quantize", "shuffle"}
_CHECKSUMS = {"adler32", "crc32", "crc32c", "fletcher32", "jenkins_lookup3"}
ALLOWED_IN_FILES = frozenset(_COMPRESSORS | _FILTERS | _CHECKSUMS)


def as_codec(codec: Any) -> Codec:
    """Return the `Codec` for what a user passed as `codec=`."""
    if isinstance(codec, Codec):
        return codec
    if codec is Lossless or codec is Raw:
        return CLASSES[codec.codec_id]()
    if isinstance(codec, numcodecs().abc.Codec):
        return Foreign(codec)
    if isinstance(codec, type) and issubclass(codec, Codec | numcodecs().abc.Codec):
        raise TypeError(f"codec must be an instance: write {codec.__name__}(...) with its settings")
    raise TypeError(
        "codec must be Quantize, Multilevel, Lossless, Raw, ZFP, SZ or a numcodecs codec, "
        f"not {codec!r}"
    )


# Pickles name this function, so it never moves.
def codec_from_config(config: Mapping[str, Any], trusted: bool) -> Codec:
    """Restore `get_config()`. Unless `trusted`, refuse numcodecs codecs that could do harm."""
    name = config.get("id") if isinstance(config, Mapping) else None
    if not isinstance(name, str):
        raise ValueError(f"the stored codec has no id: {config!r}")
    if not trusted and name not in CLASSES:
        for named in _named_codecs(config):
            if named not in ALLOWED_IN_FILES:
                raise ValueError(
                    f"the file names the codec {named!r}, which is not known to be safe to run; "
                    "if you trust the file, pass that codec as codec="
                )
    try:
        if name in CLASSES:
            settings = {key: value for key, value in config.items() if key not in ("id", "kept")}
            return CLASSES[name](**settings).keeping(config.get("kept", ()))
        return Foreign(numcodecs().get_codec(dict(config)))
    except (TypeError, OverflowError) as error:
        raise ValueError(f"the stored codec {config!r} has invalid settings: {error}") from error


def _named_codecs(setting: Any) -> Iterator[str]:
    """Yield the id of every codec in a config, at any depth. LZMA's filter ids are integers."""
    if isinstance(setting, Mapping):
        if isinstance(setting.get("id"), str):
            yield setting["id"]
        setting = list(setting.values())
    if isinstance(setting, list | tuple):
        for part in setting:
            yield from _named_codecs(part)
