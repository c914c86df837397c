"""The papers' networks as `nn.Module`s, independent of Lightning. Images are (batch, 3, H, W) in [−1, 1]."""
