"""The compiler's form of a model: lowering to it, rewriting it, and planning its schedule and memory."""
