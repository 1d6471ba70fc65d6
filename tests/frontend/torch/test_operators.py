"""Traces PyTorch expressions, evaluates their graphs, and compares with PyTorch itself."""

import copy
import ctypes
import io
import pickle
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import warpproof
from tests.support.eager import check, check_gradients
from tests.support.expressions import (
    F,
    assigned,
    function_of,
    table,
    verdict,
)

DIFFERENTIABLE = table("""
    x @ w; x @ v; v @ v; v @ w; line.mT @ line; image @ w; linear(x, w, v); outer(v, v)
    einsum('bij,bik->kj', line, line); einsum('aa->a', w); addmm(v, x, w, beta=0.5, alpha=2)
    baddbmm(w, line, line.mT); x[:, :1] @ w[:1]; tensordot(x, y, 2); kron(x, v); addmv(v, w, v)
    conv1d(line, k1, v, 2, 1, groups=2); conv1d(line, k1, None, 1, 'same', 2, 2)
    conv2d(image, k2, v, (2, 1), (1, 2), (2, 1), 2); conv2d(image[0, :2], k2)
    conv2d(image.contiguous(memory_format=channels_last), k2, groups=2)
    conv3d(volume, k3, v[:2], (1, 2, 1), 1); conv_transpose1d(line, k1, v, 3, 1, 2, 2, 2)
    conv_transpose2d(image, k2, v[:2], 2, 1, (1, 0)); conv_transpose3d(volume, k3, None, 2, 1)
    sdpa(q, q * 2, q + 1); sdpa(q, q, q, is_causal=True); sdpa(q, q, q, x[:, :3], scale=0.3)
    sdpa(q, q[:, :2], q[:, 2:], enable_gqa=True); sdpa(q, q, q, ones(3, 3).triu() > 0)
    attend(x, y, y); attend(x[None], y[None], y[None], need_weights=False)
    layer_norm(x, (4,), v, w[0]); layer_norm(line.mT, (5, 4)); group_norm(line, 2, v, w[0])
    F.instance_norm(line, weight=v, bias=w[0]); F.rms_norm(x, (4,), v, 1e-5); normalize(x)
    F.batch_norm(line, None, None, v, w[0], True); F.batch_norm(x, zeros(4), ones(4) * 2, v, w[0])
    local_response_norm(line, 2); F.max_pool1d(line, 2, 2, 1, ceil_mode=True)
    F.max_pool2d(image, 3, 2, 1, ceil_mode=True, return_indices=True); F.max_pool3d(volume, 2)
    F.max_pool2d(image, 2, 1, 0, 2); F.max_pool2d(tied[None], 2, 1, return_indices=True)
    avg_pool1d(line, 3, 2, 1); avg_pool2d(image, 3, 2, 1, True); avg_pool3d(volume, 2, 2, 1, True)
    avg_pool2d(image, 3, 2, 1, True, False); avg_pool2d(image, 2, divisor_override=3)
    adaptive_avg_pool1d(line, 3); adaptive_avg_pool2d(image, (3, 5)); adaptive_avg_pool2d(image, 1)
    adaptive_avg_pool3d(volume, 2); adaptive_max_pool2d(image, 3, True); lp_pool1d(line, 2, 2)
    mse_loss(x, y); l1_loss(x, y, reduction='sum'); smooth_l1_loss(x, y); huber_loss(x, y)
    cross_entropy(x, at); cross_entropy(x, at, ones(4), ignore_index=0, label_smoothing=0.1)
    cross_entropy(x, p); nll_loss(x, at, reduction='none'); binary_cross_entropy(p, p.detach())
    F.binary_cross_entropy_with_logits(x, p); F.kl_div(x, p, reduction='batchmean')
    F.cosine_similarity(x, y); F.triplet_margin_loss(x, y, p); F.pairwise_distance(x, y)
    relu(x); relu6(x * 9); leaky_relu(x, 0.2); elu(x); selu(x); celu(x, 2); gelu(x); silu(x)
    gelu(x, approximate='tanh'); mish(x); softplus(x, 2, 1); softsign(x); sigmoid(x); tanh(x)
    hardtanh(x); hardswish(x * 3); hardsigmoid(x * 3); hardshrink(x); softshrink(x); glu(x)
    logsigmoid(x); tanhshrink(x); prelu(x, v); threshold(x, 0.1, 2); softmax(x.T, 0)
    log_softmax(x, 1); softmin(x, 1); F.dropout(x, 0.5, False); clamp(x, -0.5, 0.5)
    x.sum(); x.sum(0, True); image.sum((1, -1)); x.mean(1); x.amax(0); x.amin((0, 1), True)
    x.max(); x.max(1); x.min(0, True); tied.max(1); x.var(); x.var(1, False); x.std(0, keepdim=True)
    var_mean(x, 1, correction=2); std_mean(x); x.norm(); x.norm(1, 1); x.norm(3, 0); x.norm(inf)
    x.logsumexp(1, True); x.cumsum(1); x.T.cumsum(0); s.cumsum(0); s.sum(0); s.max(0); w.trace()
    x[at]; x[:, grid]; x[at, at]; x[1:, ::2]; x.gather(1, grid); x.index_select(1, at)
    x.gather(1, y.argmax(1, True)); x.scatter(1, y.argmin(1, True), p[:, :1])
    x.scatter(1, grid, y[:, :2])
    x.scatter_add(1, grid * 0, y[:, :2]); x.index_add(0, at, y, alpha=2); F.embedding(grid, w)
    x.index_put((at,), y, True); x.masked_fill(y > 0, 2); where(x > y, x, 0.5)
    cat([x, w]); stack([x, y], 1); x.split(3, 1); x.chunk(2); x.unbind(); x.repeat(2, 1)
    pad(x, (1, -1, 2, 0), value=1.5); pad(line, (2, 1), 'reflect'); pad(line, (2, 1), 'circular')
    pad(image, (1, 2, 0, 1), 'replicate'); x.roll(1, 1); x.flip(0); x.tril(); x.triu(1); diag(v)
    x.repeat_interleave(2, 1); x.T.reshape(-1); v.expand(2, 4) * 2; x.unfold(1, 2, 1) * 2
    interpolate(line, scale_factor=2); interpolate(image, (3, 7)); pixel_shuffle(image, 2)
    interpolate(image, (3, 7), mode='bilinear'); interpolate(line, 7, mode='linear')
    interpolate(q, scale_factor=2, mode='bicubic', align_corners=True); sgn(x); x.sgn() * y
    interpolate(image, scale_factor=1.1, mode='bilinear')
    interpolate(line, scale_factor=1.1, mode='linear'); interpolate(image, scale_factor=1.1)
    interpolate(volume, scale_factor=1.2, mode='trilinear'); interpolate(q, 1, mode='bicubic')
    interpolate(image, scale_factor=(1, 1.7), mode='bicubic'); interpolate(volume, (2, 7, 3))
    interpolate(image, scale_factor=0.6, mode='nearest-exact'); interpolate(image, 3, mode='area')
    interpolate(image, (1, 6), mode='bilinear', align_corners=True)
    F.unfold(image, 2); x ** 2; x ** 17; x ** -3; p ** 1.5; p ** 0.3; 2 ** x; p ** y; 1 - x
    x / y; p.rsqrt(); p.log1p(); x.expm1(); x.erf(); x.sinh(); x.asinh(); p.atanh(); x.abs()
    lerp(x, y, p); addcmul(x, y, p, value=2); maximum(x, y); logaddexp(x, y); x + double
""")
OTHERS = table("""
    tied.argmax(1); tied.argmin(1, True); tied.argmax(); tied.min(0); x.prod(1); x.cumprod(1)
    x.aminmax(dim=1); x.logcumsumexp(1); x.clamp(y, p); x ** arange(4.); x ** tensor(3)
    x.to(uint8); (x * 300).to(uint8); (x * 1e5).to(int16); (x * 300).char()
    (x * 1e3).to(float8_e4m3fn); (x * 9).to(float8_e5m2); double.half(); j.bfloat16()
    interpolate(line, scale_factor=1.1); ones(()).expand(4, 3) * x.T; ones(3).expand(4, 3) * x.T
    empty(3).fill_(2).expand(4, 3) * ones(3, 4).T + s
    addmm(w, w.clone(), w.T.clone(), out=w); add(x, y, out=y); x.copy_(x); where(m, x, y, out=x)
    x[0].add_(x[1]), x; cumsum(x[0], 0, out=x[1]), x; x.resize_(2, 3) + 1; x.resize_(2).resize_(12)
    F.fold(image[0, :, :4, 0], 3, 2)
    (lambda a, b: (F.batch_norm(x, a, b, training=True), a, b))(v, w[0])
    (lambda a: (F.batch_norm(ones(3, 4), a, a + 1, training=True), a, v))(empty(4).zero_())
    i + j; i * 1.5; i / j; i // j; i % j; fmod(i, j); div(i, j, rounding_mode='trunc'); -7 // j
    byte // 3; byte % -3; byte * byte; byte + u; byte.abs(); u // 7; -u; u > 100; byte < 300
    i << 2; i >> 1; j << far; j >> far; byte >> byte; i & j; i ^ 5; ~i; i ** 3; i.sign(); i == 7.5
    x // y; x % y; x % -0.75; fmod(x, y); (x * 3).round(); x.floor(); x.frac(); copysign(x, y)
    m + n; m * n; m ^ n; ~m; m.sum(); m.cumsum(0); m.any(); m.all(0); m.max(); m > n; m * x; m + 1
    x.any(()); u.any(); logical_and(x, i); logical_not(i); i.sum(); byte.prod(); i.max(0); m.sign()
    (x * 5).int(); x.bool(); i.float(); byte.long(); u.int(); j.to(uint8); m.half(); x.half()
    half + brain; half * 0.1; half + s; i + s; half @ half.T; softmax(half, 1); half.sum(1)
    layer_norm(brain, (4,)); avg_pool3d(volume.double(), 2); x.sum(dtype=float64); i[None] @ i
    F.one_hot(x.argmax(1), 4); recur(x)
    x.isnan(); x.isinf(); x.isfinite(); x.nan_to_num(); isclose(x, y); count_nonzero(i)
    e + v; e.sum(0); e.prod(); e @ w; e.T @ e; cat([e, x]); softmax(e, 1); e.cumsum(0); s * 2
    x[at[:0]]; s[None]; s.argmax(); e.any(); empty(3, 4).T.fill_(1) + 1 + s
    x.add_(y, alpha=2); x.T.mul_(2), x; x[1].zero_(), x; x[:, ::2].copy_(s), x; x.clamp_(min=0)
    x.pow_(2); p.pow_(y); x.relu_(); x.sigmoid_(); x.fill_(s); x.masked_fill_(m, 1); x.tril_()
    x.addmm_(y, w); x.cumsum_(1); x.lt_(y); i.floor_divide_(2); i.__ilshift__(1); i.__iand__(3)
    x.index_add_(0, at, y); x.scatter_(1, grid, 2.0); x.div_(y, rounding_mode='floor')
    silu(x, True)
    assigned(x, x < 0, 0); assigned(x, (slice(None), m), s); assigned(x, at[:2], v); x.mul_(x)
    assigned(zeros(3, 4), 1, v); assigned(x, 0, x[1]); w.fill_diagonal_(1); x.t_() + 1
    (x ** 1).add_(1), x; x.sum(()).add_(1), x; s.sum().add_(1), s; x.roll(0).add_(1), x
    pad(x, (0, 0)).add_(1), x; x.float().add_(1), x; softmax(s, 0); s.norm().add_(1), s
    add(x, y, out=empty(0)); add(x.T, y.T, out=empty(0)); mm(x, w, out=y), y; exp(x, out=x)
    sum(byte, 0, out=empty((), dtype=int32)); cumsum(x * 3, 0, out=empty(3, 4, dtype=int64))
    max(x, 1, out=(empty(3), empty(3, dtype=int64))); cat([x, y], out=empty(6, 4)); zeros(4, out=v)
    arange(4, out=v); x.view(int32).view(float32); j.view(int32); i.view(uint8); m.view(uint8)
    x.as_strided((2, 2), (1, 3), 1) + 1; x.data.mul_(2), x; x.detach().neg_(), x
    inference_mode()(lambda: (softmax(linear(x, w), 1), layer_norm(x, (4,)), x.T.reshape(-1)))()
    torch._foreach_add([x, v], [y, v], alpha=2); torch._foreach_mul_([x, v], [2, 3]), x, v
    torch._foreach_addcmul([x], [y], [p], 2); vmap(dot)(x, y); func.grad(lambda a: (a * a).sum())(x)
""")


@pytest.mark.parametrize("text", DIFFERENTIABLE + OTHERS)
def test_values_and_layouts(text):
    check(*function_of(text))


@pytest.mark.parametrize("text", DIFFERENTIABLE)
def test_gradients(text):
    check_gradients(*function_of(text), has_layout=False)


def on_a_thread(x):
    result = torch.zeros(4)
    thread = threading.Thread(target=lambda: result.copy_(x))
    thread.start()
    thread.join()
    return result


def in_a_pool(x):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(x.clone).result()


def behind_numpy(x):
    result = torch.zeros(4)
    array = result.numpy()
    result += x
    return torch.from_numpy(array)


def by_address(x):
    result = torch.zeros(4)
    ctypes.memmove(result.data_ptr(), x.data_ptr(), 16)
    return result


def with_functions_off(x):
    with torch._C.DisableTorchFunction():
        return torch.tensor(x.tolist())


def swallowing(x):
    try:
        return torch.tensor(x.tolist())
    except BaseException:
        return torch.zeros(4)


def scripted(x):
    with warnings.catch_warnings(action="ignore"):
        function = torch.jit.CompilationUnit("def f(a):\n    return (a + a) * 0.5 + 0.0\n").f
    return [function(x) for _ in range(4)][-1]


def from_a_tensor(x):
    with warnings.catch_warnings(action="ignore"):
        return torch.tensor(x)


HELPERS = {"copy": copy, "pickle": pickle, "io": io, "np": np}
HELPERS |= {
    helper.__name__: helper
    for helper in (
        on_a_thread,
        in_a_pool,
        behind_numpy,
        by_address,
        with_functions_off,
        swallowing,
        scripted,
        from_a_tensor,
    )
}
TRACED_COPIES = table("""
    v.data; copy.deepcopy(v); from_a_tensor(v); as_tensor(v); scripted(v); v.cpu(); Tensor(v)
    torch.from_numpy(v.numpy()); torch.tensor(v.numpy() * 1); torch.as_tensor(v.numpy())
    empty(0).set_(v.untyped_storage()); empty(0).set_(v.untyped_storage().clone())
    torch._foreach_add([v], 0)[0]; zeros(4).resize_(8)[:4].copy_(v); stack(list(v))
    view_as_real(view_as_complex(v.view(2, 2))).flatten(); torch.nn.Parameter(v); Tensor(4).copy_(v)
    cat(v.tensor_split(empty(1, dtype=int64).fill_(1))[:1] + (v[1:],)); v.as_subclass(Tensor)
    (v.cpu().add_(1), v)[1]; from_numpy(np.zeros(4, 'f')).cuda().add_(v); v.to(0)
""")
ESCAPES = table("""
    torch.tensor(v.tolist()); torch.tensor(list(v)); torch.tensor(data=list(v)); Tensor(list(v))
    torch.as_tensor(list(v), float32); v.new_tensor(list(v)); v.new(list(v)); FloatTensor(list(v))
    full((4,), v[0]); full((4,), v[0].item()); v * v[0].__float__()
    torch.from_numpy(np.asarray(v)); torch.from_numpy(np.array(v.numpy())); from_dlpack(v)
    from_dlpack(torch.to_dlpack(v)); pickle.loads(pickle.dumps(v)); torch.save(v, io.BytesIO())
    pickle.dumps(v.untyped_storage()); v * v.untyped_storage()[0]; bytes(v.untyped_storage())
    v.clone().apply_(abs); zeros(4).map_(v, lambda a, b: b); v.share_memory_(); v.to('meta')
    on_a_thread(v); in_a_pool(v); behind_numpy(v); by_address(v); swallowing(v)
    with_functions_off(v); v.to_sparse().to_dense(); eye(4).to_sparse() @ v; torch._neg_view(v)
    view_as_complex(v.view(2, 2)).conj().imag; (v * 1j).imag; fft.fft(v).real; v + rand(4)
    v[v > 0][1]; v.nonzero(); v.masked_select(v > 0); F.dropout(v); v.tensor_split(v[:1].long())
    v[1:].add_(v[:-1]); assigned(zeros(4), at, v[:3])
    func.grad(lambda a: a.sum() * a.tolist()[0])(v)
    quantize_per_tensor(v, 0.1, 0, qint8).dequantize(); v.narrow(0, v[0].long(), 1); (-2) ** v
    empty(0).set_(v.untyped_storage()[0:16])
""")


@pytest.mark.parametrize("text", TRACED_COPIES)
def test_roundabout_copies_are_traced(text):
    function, _ = function_of(text, **HELPERS)
    assert verdict(lambda v: v, function).verdict == "equivalent"
    assert verdict(torch.zeros_like, function).verdict == "different"


@pytest.mark.parametrize("text", ESCAPES)
def test_escapes_are_refused_with_their_line(text):
    report = verdict(torch.zeros_like, function_of(text, **HELPERS)[0])
    assert report.verdict == "unsupported", report.summary
    assert report.finding.events[0].location.line


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("v.topk(2, sorted=False)", "topk"),
        ("v.atan()", "atan"),
        ("v.lgamma_()", "lgamma"),
        ("v.mode()", "mode"),
        ("linalg.inv(v.view(2, 2))", "linalg_inv_ex"),
        ("v.round(decimals=1)", "round"),
    ],
)
def test_operators_that_are_not_covered_are_named(text, name):
    report = verdict(torch.zeros_like, function_of(text, **HELPERS)[0])
    assert report.verdict == "unsupported"
    assert f"`aten.{name}`" in report.summary


@pytest.mark.parametrize(
    "text",
    table("""
        v @ v.double(); v[None] @ v.half()[:, None]; v.long().add_(0.5); v.add_(ones(2, 4))
        (v > 0) - (v > 1); v.long().mean(); v[tensor([4])]; add(v, v, out=empty(4, dtype=int32))
    """),
)
def test_what_pytorch_refuses_is_the_users_error(text):
    with pytest.raises(warpproof.InputError, match="the candidate raised"):
        verdict(torch.zeros_like, function_of(text, **HELPERS)[0])


def rebinding(v):
    result, v.data = v.clone(), v * 2
    return result


@pytest.mark.parametrize(
    ("reference", "candidate"),
    [
        (lambda v: v**17, lambda v: v.abs() ** 17),
        (lambda v: v ** torch.tensor(3.0), lambda v: v.abs() ** torch.tensor(3.0)),
        (torch.relu, lambda v: assigned(v.clone(), v < 1, 0)),
        (torch.clone, rebinding),
    ],
)
def test_near_misses_differ(reference, candidate):
    assert verdict(reference, candidate).verdict == "different"


def test_gradients_through_a_maximum_hold_for_all_inputs():
    def pooled(x):
        return F.max_pool1d(x[None], 2)[0]

    def chosen(x):
        return torch.where(x[::2] >= x[1::2], x[::2], x[1::2])

    def on_ties_the_other(x):
        return torch.where(x[::2] > x[1::2], x[::2], x[1::2])

    report = verdict(pooled, chosen, backward=True)
    assert (report.verdict, "given values" in report.summary) == ("equivalent", False)
    assert verdict(pooled, on_ties_the_other, backward=True).verdict == "different"
