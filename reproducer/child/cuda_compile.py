"""Without a driver, current TVM only generates CUDA source. This compiles it all the same."""

import importlib.util
import shutil
import subprocess

import tvm

from .channel import announce
from .compat import device_source, tvm_module
from .job import Job


def has_nvrtc() -> bool:
    return all(importlib.util.find_spec(name) for name in ("cuda", "cuda.bindings"))


def compile_generated_cuda(job: Job) -> str:
    compiler = "nvcc" if shutil.which("nvcc") else "nvrtc" if has_nvrtc() else None
    if not compiler:
        return "CUDA source generated but not compiled: there is neither nvcc nor NVRTC"
    nvcc, target, remark = tvm_module("support.nvcc", "contrib.nvcc"), job.target, ""
    if not {"arch", "tag"} & set(job.target_config):
        # With no GPU to ask, TVM guesses an architecture that current compilers have dropped.
        target = tvm.target.Target(dict(job.target_config, arch=oldest_architecture(compiler)))
        remark = " (the target names no arch)"
    announce("compiling the generated CUDA with " + compiler)
    chooses = "compiler" in nvcc.compile_cuda.__code__.co_varnames
    with target:
        options = {"compiler": compiler} if chooses else {}
        nvcc.compile_cuda(device_source(job.module), target_format="cubin", **options)
    return "{} compiled the generated CUDA for {}{}".format(compiler, target.attrs["arch"], remark)


def oldest_architecture(compiler: str) -> str:
    if compiler == "nvcc":
        listed = subprocess.run(["nvcc", "--list-gpu-code"], stdout=subprocess.PIPE)
        numbers = [word[3:] for word in listed.stdout.decode().split() if word[3:].isdigit()]
        return "sm_" + min(numbers, key=int, default="50")  # nvcc 10 cannot list them.
    return "sm_75"
