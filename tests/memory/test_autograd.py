"""To torch, each of our writes into a tensor is an in-place operation."""

import pytest

import cudascale
from cudascale import Frame

SIZE = {"width": 8, "height": 8}


def frame_over(tensor):
    return Frame(list(tensor), "gbrpf32")


def write_through_map(_, tensor):
    with frame_over(tensor).map() as planes:
        planes[0][...] = 0


# Each writes into `out`, which like `source` is float32 of shape (3, 8, 8).
WRITES = {
    "scale": lambda source, out: cudascale.scale(source, layout="chw", out=out),
    "a view": lambda source, out: cudascale.scale(source[0], width=4, out=out[1, :4, :4]),
    "a list": lambda source, out: cudascale.scale(list(source), out=list(out)),
    "a frame": lambda source, out: cudascale.scale(frame_over(source), out=frame_over(out)),
    "on the cpu": lambda source, out: cudascale.scale(source, layout="chw", out=out, device="cpu"),
    "to_tensor": lambda source, out: cudascale.to_tensor(source[0], out=out),
    "to_tensor of a list": lambda source, out: cudascale.to_tensor([source[0]], out=out[None], **SIZE),
    "to_tensor in one launch": lambda source, out: cudascale.to_tensor(
        [source[0]] * 4, width=4, height=4, out=out.view(4, 3, 4, 4)
    ),
    "fill_border": lambda _, out: cudascale.fill_border(out, 1, layout="chw"),
    "clear": lambda _, out: frame_over(out).clear(),
    "copy_from": lambda source, out: frame_over(out).copy_from(frame_over(source)),
}
OTHER_WRITES = {
    "map": write_through_map,
    "from_buffer": lambda _, out: Frame.from_buffer(out, "gbrpf32", 8, 8).clear(),
}


@pytest.fixture
def source(device, torch):
    return torch.full((3, 8, 8), 0.25, device=device)


@pytest.mark.parametrize("name", WRITES | OTHER_WRITES)
def test_overwriting_a_saved_tensor_stops_the_backward_pass(torch, source, name):
    out, weight = torch.ones_like(source), torch.ones_like(source, requires_grad=True)
    for _ in range(2):  # The second call finds its job ready.
        source_loss, out_loss = (weight * source).sum(), (weight * out).sum()
        (WRITES | OTHER_WRITES)[name](source, out)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            out_loss.backward()
        source_loss.backward()
    assert out.min() < 1


@pytest.mark.parametrize("name", WRITES)
def test_a_tensor_that_requires_a_gradient_is_written_only_with_gradients_off(torch, source, name):
    out = torch.ones_like(source, requires_grad=True) * 1
    with pytest.raises(cudascale.InvalidValueError, match="requires a gradient"):
        WRITES[name](source, out)
    assert out.min() == 1
    with torch.no_grad():
        WRITES[name](source, out)
    assert out.min() < 1


@pytest.mark.parametrize("name", WRITES | OTHER_WRITES)
def test_inference_tensors_have_no_version_and_are_written(torch, source, name):
    with torch.inference_mode():
        out = torch.ones_like(source)
        (WRITES | OTHER_WRITES)[name](source, out)
    assert out.min() < 1
