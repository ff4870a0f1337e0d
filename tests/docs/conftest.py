import os

import pytest

pytest.register_assert_rewrite("program", "serving")

# `verify` would otherwise take minutes on a software device.
os.environ["VK_LOADER_DRIVERS_DISABLE"] = "*lvp*,*swiftshader*"
