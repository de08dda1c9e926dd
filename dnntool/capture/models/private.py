"""Every private name of PyTorch that taking a model uses."""

from torch.overrides import _get_current_function_mode as current_function_mode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

__all__ = ["current_function_mode", "tree_leaves", "tree_map", "tree_map_only"]
