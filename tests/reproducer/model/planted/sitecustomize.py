"""Plants faults in real TVM that no release has on demand: crashes, hangs and a wrong pass."""

import ctypes
import importlib
import os
import time

_import_module = importlib.import_module


def _hang():
    open(os.environ.get("PLANTED_HANG_MARK", os.devnull), "w").close()
    time.sleep(3600)


def _plant(frontend):
    import tvm
    from tvm import relax

    def break_converter(name, action):
        converter = getattr(frontend, name)
        converter.get_converter = classmethod(lambda cls, opset: lambda *arguments: action())

    break_converter("Sign", lambda: ctypes.string_at(0))
    break_converter("Softsign", _hang)

    @relax.expr_functor.mutator
    class SineOfCosine(relax.PyExprMutator):
        def visit_call_(self, call):
            call = self.visit_expr_post_order(call)
            if getattr(call.op, "name", "") == "relax.sin" and isinstance(call.args[0], relax.Var):
                inner = self.lookup_binding(call.args[0])
                if isinstance(inner, relax.Call) and inner.op.name == "relax.cos":
                    return inner
            return call

    @tvm.transform.module_pass(opt_level=0, name="PlantedRewrite")
    def rewrite(module, context):
        module = module.clone()
        module["main"] = SineOfCosine(module).visit_expr(module["main"])
        return module

    real = relax.transform.DecomposeOpsForInference
    relax.transform.DecomposeOpsForInference = lambda: tvm.transform.Sequential([rewrite, real()])


def import_module(name, package=None):
    module = _import_module(name, package)
    if name == "tvm.relax.frontend.onnx" and not hasattr(module, "is_planted"):
        module.is_planted = True
        _plant(module.onnx_frontend)
    return module


importlib.import_module = import_module

if os.environ.get("PLANTED_IN_ONNXRUNTIME"):
    import onnxruntime

    def run(self, names, inputs, real=onnxruntime.InferenceSession.run):
        """An output that is named "off" is off by one."""
        results = zip(self.get_outputs(), real(self, names, inputs), strict=True)
        return [value + 1 if output.name == "off" else value for output, value in results]

    onnxruntime.InferenceSession.run = run
