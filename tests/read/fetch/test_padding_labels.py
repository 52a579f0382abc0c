import numpy as np
import pytest

import snapshot


@pytest.mark.parametrize("mapped", [None, dict])
@pytest.mark.parametrize(
    ("pad", "expected"),
    [
        (0, [0, -100, 0, 0]),
        (7, [7, -100, 0, 7]),
        (-1, [-1, -1, 0, -1]),
        ({"input_ids": 1, "labels": 2, "loss_mask": 3, "float_labels": 4}, [1, 2, 3, 4]),
    ],
)
def test_one_pad_is_a_token_and_never_a_label(path, pad, expected, mapped):
    dtypes = {"input_ids": np.int32, "labels": np.uint16, "loss_mask": np.int8, "float_labels": np.float32}
    snapshot.save([{name: np.full(n, 9, dtype) for name, dtype in dtypes.items()} for n in (2, 2, 1, 2)], path)
    _, batch = snapshot.load(path).loader(2, pad=pad, map=mapped)
    assert [batch[name].tolist() for name in dtypes] == [[[9, value], [9, 9]] for value in expected]
