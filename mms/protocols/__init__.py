"""What callers speak to models with tensors. Each protocol is written once, over a ModelSet.

A model may pin its own NumPy or protobuf, and a child server needs neither. So `invoke` and TF Serving's
REST import those only for a request that uses them.
"""
