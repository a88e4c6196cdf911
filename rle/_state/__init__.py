"""What deltas and weight sync share: the entries of a state dict, their memory, and writing it."""
