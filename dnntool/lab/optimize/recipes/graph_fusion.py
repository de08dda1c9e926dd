"""Traces and freezes the model, and lets oneDNN Graph fuse its operators."""

from dnntool.lab.optimize.recipe import (
    CONVOLUTIONS,
    MATMULS,
    Facts,
    Recipe,
    Stage,
    needs_inference,
    needs_single_call,
)


class GraphFusion(Recipe):
    name = "graph-fusion"
    stage = Stage.WHOLE_MODEL
    imports = (
        "import functools",
        "from torch.utils import _pytree as pytree",
    )
    is_for_one_shape = True
    copies_weights = True
    rests_on = "deprecated: torch.jit; private: torch.utils._pytree"
    takes_over = frozenset({"matmuls", "graph"})
    helpers = '''
        def flatten(args, kwargs):
            """Returns the tensors of a call, and all else, which a trace holds fixed."""
            leaves, tree = pytree.tree_flatten((args, dict(sorted(kwargs.items()))))
            fixed = [(x.shape, x.dtype) if torch.is_tensor(x) else x for x in leaves]
            return [x for x in leaves if torch.is_tensor(x)], (fixed, tree)


        def fill(tensors, fixed, tree):
            found = iter(tensors)
            return tree.unflatten([next(found) if type(x) is tuple else x for x in fixed])


        @torch.no_grad()
        def fuse(model, args, kwargs):
            eager, (example, inputs) = model.forward, flatten(args, kwargs)
            example = [x.contiguous().clone() for x in example]  # a call may change its inputs
            args, kwargs = fill(example, *inputs)
            outputs, layers = flatten(eager(*args, **kwargs), {})[1], list(model.modules())

            def modes():
                return torch.is_autocast_enabled("cpu"), [layer.training for layer in layers]

            class Flat(torch.nn.Module):
                def forward(self, *tensors):
                    args, kwargs = fill(tensors, *inputs)
                    return tuple(flatten(eager(*args, **kwargs), {})[0])

            flat, traced_in, was_on = Flat(), modes(), torch.jit.onednn_fusion_enabled()
            flat.model = model
            torch.jit.enable_onednn_fusion(True)
            try:
                graph = torch.jit.freeze(torch.jit.trace(flat, example, check_trace=False).eval())
                *_, one, other = [graph(*example) for _ in range(3)]  # the first calls fuse it
            finally:
                torch.jit.enable_onednn_fusion(was_on)
            is_constant = [a.data_ptr() == b.data_ptr() for a, b in zip(one, other)]

            @functools.wraps(eager)  # Hugging Face chooses the inputs by the signature
            @torch.no_grad()
            def forward(*args, **kwargs):
                tensors, now = flatten(args, kwargs)
                if now != inputs or modes() != traced_in:  # another shape, option or mode
                    return eager(*args, **kwargs)
                tensors = [x.contiguous() for x in tensors]  # fused operators misread other strides
                results = zip(graph(*tensors), is_constant)  # the caller may change a result
                return fill([x.clone() if shared else x for x, shared in results], *outputs)[0]

            model.forward = forward
    '''

    def lines(self, facts: Facts) -> str:
        return f"""
            # Only calls like the one given get faster. Measured: model({facts.call})
            fuse({"model.eval()" if facts.is_in_eval_mode else "model"}, args, kwargs)
        """

    def obstacle(self, facts: Facts) -> str:
        if facts.branch:
            return f"a trace would fix what the model decides from its input at {facts.branch}"
        if facts.keeps_values:
            return "a trace would not update the values that a hook or the model keeps from a call"
        if facts.shape_share < 0.5:
            return f"for one shape only, and none has over {facts.shape_share:.0%} of the input"
        if facts.autocast:
            return "a trace would ignore autocast"
        return needs_inference(facts) or needs_single_call(facts)

    def promise(self, facts: Facts) -> float:
        return 0.1 + 0.6 * (facts.share(MATMULS) + facts.share(CONVOLUTIONS))
