from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension

setup(
    name="conv",
    py_modules=[],
    ext_modules=[CppExtension("conv", ["conv.cpp"], extra_compile_args=["-O3", "-pthread", "-march=native"])],
    cmdclass={"build_ext": BuildExtension},
)
