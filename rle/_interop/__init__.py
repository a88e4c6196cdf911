"""Arrays of other libraries, and views and copies of tensors."""
