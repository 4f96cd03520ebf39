"""Request and reply formats, from and to the tensors of any runtime.

A model may pin a NumPy that the server cannot use. So it is imported on demand, and without it text
formats go to the child server as JSON.
"""
