import torch
from torch.nn import functional as F

from networks.stgan import ConditionedUpsample, SelectiveTransferUnit


def test_selective_transfer_unit_matches_the_papers_equations():
    unit = SelectiveTransferUnit(ConditionedUpsample(6, 2, 4, bias=True), 4, 4, "stu")
    features = torch.randn(3, 4, 8, 8)
    state = torch.randn(3, 6, 4, 4)
    condition = torch.randn(3, 2)

    joint_weight = torch.cat([unit.upsample.from_features.weight, unit.upsample.from_attributes.weight])
    joint_input = torch.cat([state, condition[..., None, None].expand(-1, -1, 4, 4)], 1)
    upsampled = F.conv_transpose2d(joint_input, joint_weight, unit.upsample.from_features.bias, 2, 1)
    gate_input = torch.cat([features, upsampled], 1)
    reset = F.conv2d(gate_input, unit.gates.weight[:4], unit.gates.bias[:4], padding=1).sigmoid()
    update = F.conv2d(gate_input, unit.gates.weight[4:], unit.gates.bias[4:], padding=1).sigmoid()
    candidate = unit.candidate(torch.cat([features, reset * upsampled], 1)).tanh()

    output, next_state = unit(features, state, condition)
    torch.testing.assert_close(output, (1 - update) * upsampled + update * candidate)
    torch.testing.assert_close(next_state, reset * upsampled)
