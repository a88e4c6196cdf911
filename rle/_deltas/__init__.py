"""What changed between two state dicts, as blobs. docs/formats.md specifies them."""

from ._diff import diff_state_dict
from ._patch import patch_state_dict_

__all__ = ["diff_state_dict", "patch_state_dict_"]
