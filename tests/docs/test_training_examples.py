"""The examples that train, against plain loops with autograd."""

import importlib
import itertools
import re
import socket

import pytest

from ..support.processes import ROOT, output_of, start

torch = pytest.importorskip("torch")

# With an empty piece, and one of a single item.
OFFSETS = [0, 7, 7, 8, 90, 100]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs torch with a GPU")
    torch.manual_seed(0)
    return request.param


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    return importlib.import_module


def assert_same_with_gradients(found, expected, leaves):
    cotangent = torch.randn_like(found)
    both = [(result, *torch.autograd.grad(result, leaves, cotangent)) for result in (found, expected)]
    torch.testing.assert_close(*both, rtol=1e-3, atol=1e-4)


def test_min_gru_matches_a_loop(example, device):
    gru, x = example("min_gru").MinGRU(3, 5).to(device), torch.randn(100, 3, device=device, requires_grad=True)
    states = []
    for first, stop in itertools.pairwise(OFFSETS):
        state = 0
        for row in x[first:stop]:
            update = gru.gate(row).sigmoid()
            states.append(state := (1 - update) * state + update * gru.candidate(row))
    found = gru(x, torch.tensor(OFFSETS, device=device))
    assert_same_with_gradients(found, torch.stack(states), [x, *gru.parameters()])


def test_rendering_matches_a_loop(example, device):
    depths, colours = 0.1 * torch.rand(100, device=device), torch.rand(100, 3, device=device)
    depths[[2, 30]], depths[60] = 0, 1000  # empty space, and a wall
    leaves, pixels = [depths.requires_grad_(), colours.requires_grad_()], []
    for first, stop in itertools.pairwise(OFFSETS):
        pixel = torch.ones(3, device=device)
        for k in reversed(range(first, stop)):
            pixel = torch.lerp(colours[k], pixel, torch.exp(-depths[k]))
        pixels.append(pixel)
    found = example("volume_rendering").render(depths, colours, torch.tensor(OFFSETS, device=device))
    assert_same_with_gradients(found, torch.stack(pixels), leaves)


@pytest.mark.parametrize("beta", [0, -1.5, 60])  # where all scores tie, and where a plain exponential would overflow
def test_soft_aggregation_matches_a_loop(example, device, beta):
    model = example("soft_aggregation").SoftAggregation(beta).to(device)
    x = torch.randn(100, 3, device=device, requires_grad=True)
    index = torch.repeat_interleave(torch.tensor(OFFSETS).diff())[torch.randperm(100)].to(device)
    groups = [x[index == group].double() for group in range(5)]
    expected = torch.stack([((model.beta * rows).softmax(0) * rows).sum(0) for rows in groups])
    assert_same_with_gradients(model(x, index, 5), expected.float(), [x, model.beta])


@pytest.mark.parametrize(
    ("script", "ending"),
    [(each, "") for each in ("min_gru", "volume_rendering", "mamba", "crf", "audio_filter")]
    + [("soft_aggregation", ", at beta = 2.00")],
)
def test_the_loss_falls(script, ending):
    # On a busy machine, torch's threads would spend most of these small steps waiting for each other.
    output = output_of(start(ROOT / "examples" / f"{script}.py", PYTHONPATH=ROOT, OMP_NUM_THREADS=1))
    first, last = map(float, re.fullmatch(rf"the loss falls from ([\d.]+) to ([\d.]+){ending}", output).groups())
    assert last < first / 20


def test_a_sequence_split_across_three_ranks():
    with socket.create_server(("127.0.0.1", 0)) as free:
        group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free.getsockname()[1], "WORLD_SIZE": 3}
    script, options = ROOT / "examples" / "split_sequence.py", {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": ROOT}
    ranks = [start(script, RANK=rank, CUDA_VISIBLE_DEVICES="", **group, **options) for rank in range(3)]
    for rank, printed in enumerate(map(output_of, ranks)):
        assert float(re.search(rf"rank {rank} differs from one scan by (\S+)", printed)[1]) < 1e-4
