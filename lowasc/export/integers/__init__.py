"""A float32 graph in integers: ranges from examples, integer forms of its operators, and 8 or 16 bits for each layer.

ai-edge-quantizer leaves PRELU and roots in floating point, and gives each step of a recurrent layer its own scales.
"""
