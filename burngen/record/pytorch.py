"""What `torch.save` writes, read without PyTorch and without running code from the file."""

import re

from burngen.record.source import Source
from burngen.record.stored import Stored

# A zip archive, or a pickle of PyTorch's magic number. Protocols 4 and 5 put a frame before that.
_MAGIC = re.compile(
    rb"PK\x03\x04|\x80[\x02-\x05](\x95.{8})?\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19",
    re.DOTALL,
)


def sniff(head: bytes) -> bool:
    """Whether a file that starts with `head` may be PyTorch's."""
    return _MAGIC.match(head) is not None


def read(source: Source) -> tuple[dict[str, str], dict[str, Stored]]:
    """No metadata, and the tensors below the source's key, by dotted path."""
    from burngen.record.pytorch_archive import tensors_in  # Zip and pickle are slow to import.

    return {}, tensors_in(source)
