"""The chunks and predictors of format version 2 in NumPy, written from docs/formats.md."""

import numpy as np

BLOCK = 16384
NO_PREDICTOR, BASE, ROWS, ALTERNATE = range(4)


def lanes_of(size):
    return min(32, 1 << max(size // 512, 1).bit_length() - 1)


def _ranges(codes):
    """The first slot of each symbol, and then 4096."""
    codes = np.asarray(codes, np.int64)
    weights = np.where(codes < 32, codes, (16 + codes % 16) << np.maximum(codes // 16 - 1, 0))
    before = np.cumsum([0, *weights])
    assert 0 < before[-1] <= 16384
    return np.arange(len(before)) + before * (4096 - len(codes)) // before[-1]


def read_chunk(chunk, size):
    data = np.frombuffer(chunk, np.uint8)
    if len(data) in (1, size):
        return np.broadcast_to(data, size)
    assert 32 <= len(data) < size
    symbols = np.flatnonzero(np.unpackbits(data[:32], bitorder="little"))
    starts = _ranges(data[32 : 32 + len(symbols)])
    lanes = lanes_of(size)
    states = np.frombuffer(chunk, "<u4", lanes, 32 + len(symbols)).astype(np.int64)
    words = np.frombuffer(chunk[32 + len(symbols) + 4 * lanes :], "<u2")
    found = np.empty(size, np.uint8)
    for first in range(0, size, lanes):
        x = states[: size - first]
        rank = np.searchsorted(starts, x % 4096, "right") - 1
        found[first : first + lanes] = symbols[rank]
        x[:] = (starts[rank + 1] - starts[rank]) * (x // 4096) + x % 4096 - starts[rank]
        low = x < 2**16
        taken, words = np.split(words, [low.sum()])
        assert len(taken) == low.sum()
        x[low] = x[low] * 2**16 + taken
    assert len(words) == 0
    assert (states == 2**16).all()
    return found


def write_chunk(plane, codes):
    """By rANS, with any weights. `codes` has one for each symbol."""
    symbols = sorted(codes)
    starts = _ranges([codes[symbol] for symbol in symbols]).tolist()
    states, words = [2**16] * lanes_of(len(plane)), []
    for index in reversed(range(len(plane))):
        rank, x = symbols.index(plane[index]), states[index % len(states)]
        count = starts[rank + 1] - starts[rank]
        if x >= count * 2**20:
            words.append(x % 2**16)
            x //= 2**16
        states[index % len(states)] = x // count * 4096 + x % count + starts[rank]
    head = sum(1 << symbol for symbol in symbols).to_bytes(32, "little")
    head += bytes(codes[symbol] for symbol in symbols)
    return head + np.array(states, "<u4").tobytes() + np.array(words[::-1], "<u2").tobytes()


def chosen_chunk(plane):
    """What rle writes for it."""
    sample = np.bincount(plane[::7])
    if 2048 * (sample * (sample - 1)).sum() <= 9 * sample.sum() * (sample.sum() - 1):
        return plane.tobytes()
    counts = {symbol: count for symbol, count in enumerate(np.bincount(plane).tolist()) if count}
    if len(counts) == 1:
        return plane[:1].tobytes()
    shifts = {symbol: max(count.bit_length() - 5, 0) for symbol, count in counts.items()}
    codes = {symbol: 16 * shift + (counts[symbol] >> shift) for symbol, shift in shifts.items()}
    return min(plane.tobytes(), write_chunk(plane.tolist(), codes), key=len)


def chunk_lengths(streams):
    """How many symbols each chunk has. A stream is a count and a width."""
    return [
        min(count - first, BLOCK)
        for count, width in streams
        for first in range(0, count, BLOCK)
        for _ in range(width)
    ]


def read_streams(streams, chunks):
    """A row of bytes for each element of each stream."""
    chunks = iter(chunks)
    found = []
    for count, width in streams:
        found.append(np.empty((count, width), np.uint8))
        for first in range(0, count, BLOCK):
            for plane in found[-1][first : first + BLOCK].T:
                plane[:] = read_chunk(next(chunks), len(plane))
    return found


def follow_moves(values, lengths, moves, row, escape):
    """Fills in the runs that have a move."""
    for group in range(0, len(moves), 1024):
        above, ends = 0, []
        for run, move in enumerate(moves[group : group + 1024].tolist()):
            start = ends[-1] if ends else 0
            if move == 0:
                ends.append(start + int(lengths[group + run]))
                while ends[above] + row <= ends[run]:
                    above += 1
                continue
            model = above + move // 64 - 1
            assert move % 64 != 0
            assert 0 <= model < run
            ends.append(ends[model] + row + move % 64 - 32)
            assert 0 <= ends[run] - start < escape
            values[group + run], lengths[group + run] = values[group + model], ends[run] - start
            above = model + 1


def chosen_moves(values, lengths, row):
    """What rle writes for the runs of one group."""
    ends, above, moves = np.cumsum(lengths).tolist(), 0, []
    for run, end in enumerate(ends):
        models = range(max(above - 1, 0), min(above + 3, run))
        shifts = {m: end - ends[m] - row for m in models if (values[m] == values[run]).all()}
        model = min(shifts, key=lambda m: abs(shifts[m]), default=None)
        if model is not None and abs(shifts[model]) < 32:
            moves.append(64 * (model - above + 1) + 32 + shifts[model])
            above = model + 1
        else:
            moves.append(0)
            above = next(m for m in range(above, run + 1) if ends[m] + row > end)
    return moves


def add_distances(distances, olds):
    dtype = f"<u{distances.shape[1]}"
    z, olds = (np.ascontiguousarray(rows).view(dtype) for rows in (distances, olds))
    return np.where(z % 2 == 0, olds + z // 2, olds - z // 2 - 1).view(np.uint8)
