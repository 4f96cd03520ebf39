import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from mms.instance.conventions.djl import nd_list
from mms.protocols.open_inference import codec
from mms.protocols.open_inference.datatypes import DTYPES

SHAPES = arrays.array_shapes(min_dims=0, min_side=0)
NUMBERS = st.sampled_from([each for each in DTYPES.values() if each not in ("string", "bfloat16")])
TENSORS = arrays.arrays(NUMBERS, SHAPES) | arrays.arrays(object, SHAPES, elements=st.binary(max_size=4))


@given(TENSORS, st.integers(0, 7))
def test_a_tensor_survives_as_bytes_at_any_offset_and_as_values(tensor, offset):
    described = "x", codec.datatype_of(tensor), list(tensor.shape)
    data = memoryview(bytes(offset) + codec.to_bytes(tensor))[offset:]
    for found in (codec.from_bytes(*described, data), codec.from_values(*described, tensor.tolist())):
        assert found.flags.aligned
        np.testing.assert_array_equal(found, tensor, strict=True)


@given(st.lists(arrays.arrays(NUMBERS, SHAPES), max_size=3))
def test_arrays_survive_as_an_nd_list(tensors):
    for found, tensor in zip(nd_list.decode(nd_list.encode(tensors)), tensors, strict=True):
        np.testing.assert_array_equal(found, tensor, strict=True)
