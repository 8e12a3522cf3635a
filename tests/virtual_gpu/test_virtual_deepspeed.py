"""The stand-ins for DeepSpeed's kernels, against torch's optimisers."""

import pytest
import torch

from dpcheck.virtual_gpu._deepspeed import _Kernels

RATE, BETAS, EPSILON, DECAY = 0.1, (0.8, 0.9), 1e-3, 0.05


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.AdamW])
def test_adam_steps_as_torchs_does(kind, fused):
    wanted = torch.randn(5, dtype=torch.float64, generator=torch.manual_seed(0))
    weight, mean, square = wanted.clone(), torch.zeros_like(wanted), torch.zeros_like(wanted)
    optimizer, kernels, decouples = kind([wanted], RATE, BETAS, EPSILON, DECAY), _Kernels(), kind is torch.optim.AdamW
    kernels.create_adam(0, RATE, *BETAS, EPSILON, DECAY, decouples, False)
    for step in (1, 2, 3):
        wanted.grad = gradient = torch.randn_like(wanted)
        optimizer.step()
        if fused:
            lists = [[gradient], [weight], [mean], [square]]
            kernels.multi_tensor_adam(0, None, lists, RATE, *BETAS, EPSILON, step, decouples, 1, DECAY)
        else:
            kernels.adam_update(0, step, RATE, *BETAS, EPSILON, DECAY, True, weight, gradient, mean, square)
    torch.testing.assert_close(weight, wanted)


def test_lion_moves_by_the_sign_of_the_blended_gradient():
    weight, mean = torch.ones(2), torch.tensor([1.0, 1.0])
    _Kernels().lion_update(0, 1, RATE, *BETAS, DECAY, weight, torch.tensor([-3.0, -5.0]), mean)
    torch.testing.assert_close(weight, torch.tensor([0.895, 1.095]))
    torch.testing.assert_close(mean, torch.tensor([0.6, 0.4]))
