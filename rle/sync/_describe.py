"""What a message holds, for logs."""

from typing import Any

from .._typing import ArrayLike
from . import _message, _records


def describe(message: ArrayLike) -> dict[str, Any]:
    """Tells what a message holds, without applying it. The call waits for the device.

    Args:
        message: From a `Sender`, as a tensor on any device or as bytes.

    Returns:
        A dict that JSON takes. It has the `step`, whether this is part of a `keyframe`, the
        message's `index` among the `count` of its step, the sender's `rank` among its `ranks`, and
        the message's `bytes`. `keys` gives each key in the message its `changed` elements, which in
        a keyframe are all, and its `bytes`. The bytes of tied weights count under their first key.

    Raises:
        TypeError: If `message` is not bytes or a uint8 array.
        ValueError: If it is cut short, damaged or of a newer version.

    Examples:
        >>> weights = {"w": torch.zeros(1000)}
        >>> sender = rle.sync.Sender(weights)
        >>> weights["w"][:3] = 1
        >>> found = rle.sync.describe(next(sender.step()))
        >>> found["step"], found["keys"]["w"]["changed"]
        (1, 3)
    """
    (header, borders, changed, _, table), data, _ = _message.read(message)
    keys, end = {}, 0
    for record in _records.unpack(table, header.version, len(changed)):
        begin, end = end, end + len(record.pieces)
        if record.pieces:
            count, size = sum(changed[begin:end]), borders[end] - borders[begin]
            for at, key in enumerate(record.keys):
                keys[key] = {"changed": count, "bytes": 0 if at else size}
    return {
        "step": header.step,
        "keyframe": header.is_keyframe,
        "index": header.bucket,
        "count": header.buckets,
        "rank": header.rank,
        "ranks": header.ranks,
        "bytes": len(data),
        "keys": keys,
    }
