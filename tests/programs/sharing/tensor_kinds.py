"""Tensors of every kind arrive as they left, as arguments, results and exchanged values."""

import warnings
import weakref

import torch

from pjrt_bridge._launcher.wire import pickling

JOURNEYS = [
    lambda value: pickling.unpack_parcel(pickling.pack_call(print, [value], print))[1][0],
    lambda value: pickling.unpack_parcel(pickling.pack_result(value)),
    lambda value: pickling.unpack(pickling.dumps(value, {})),
]
DTYPES = {each for each in vars(torch).values() if isinstance(each, torch.dtype)}
QUANTIZED = {each for each in DTYPES if str(each).startswith("torch.q")}


def check_views(send, size):
    raw = torch.randint(2, (size,), dtype=torch.uint8)
    views = [raw.view(dtype)[1:] for dtype in DTYPES - QUANTIZED]
    *back, base = send([*views, raw])
    assert torch.equal(base, raw)
    for sent, view in zip(views, back, strict=True):
        assert (view.dtype, view.shape) == (sent.dtype, sent.shape)
        assert view.data_ptr() == base.data_ptr() + view.element_size(), sent.dtype


def plain(tensor):
    if tensor.is_nested:
        return torch.cat(tensor.unbind())
    return tensor.dequantize() if tensor.is_quantized else tensor.to_dense()


def check_kinds(send, side):
    square, numbers = torch.rand(side, side), torch.rand(side, side, dtype=torch.complex64)
    scales, zeros = torch.rand(side) + 0.1, torch.zeros(side, dtype=torch.int64)
    kinds = [
        numbers.conj(),
        numbers.conj().imag,
        square[:0].to(torch.uint16),
        torch.nn.Parameter(square.to(torch.float8_e5m2)),
        *(torch.quantize_per_tensor(square, 0.1, 1, dtype) for dtype in QUANTIZED),
        torch.quantize_per_channel(square, scales, zeros, 0, torch.qint8),
        torch.quantize_per_channel(square, scales, scales, 0, torch.quint8),
        torch.sparse_coo_tensor([[0, 0]], [1.0, 2.0], (side,)),
        square.to_sparse().requires_grad_(),
        square.to_sparse_csr(),
        square.to_sparse_csc(),
        square.to_sparse_bsr((2, 2)),
        square.to_sparse_bsc((2, 2)),
        torch.nested.nested_tensor([square, square[1:]]),
        torch.nested.nested_tensor([square, square[1:]], layout=torch.jagged),
        *([square.to_mkldnn()] if torch.backends.mkldnn.is_available() else []),
    ]
    for index, sent in enumerate(kinds):
        sent.label = index
        back = send(sent)
        for name in ("__class__", "dtype", "layout", "requires_grad", "label"):
            assert getattr(back, name) == getattr(sent, name), (index, name)
        assert (back.is_conj(), back.is_neg()) == (sent.is_conj(), sent.is_neg()), index
        assert plain(back).tolist() == plain(sent).tolist(), index
    assert weakref.ref(send(square.to_sparse()))() is None, "something keeps a sparse tensor"


warnings.simplefilter("ignore")
for journey in JOURNEYS:
    check_views(journey, 64)
    check_views(journey, 1 << 19)
    check_kinds(journey, 4)
    check_kinds(journey, 260)
print("ok")
