# The front door over CMake. Set any of these on the command line, as in: make run PROMPT='Why is the sky blue?'
BUILD = build
CMAKE_FLAGS =
JOBS = $(shell getconf _NPROCESSORS_ONLN)
VENV = .venv
MODEL = hf:HuggingFaceTB/SmolLM2-135M-Instruct
QUANT = q8_0
PROMPT = What is the capital of France?

configure = cmake -S . -B "$(BUILD)" $(CMAKE_FLAGS)
compile = MAKEFLAGS=--no-print-directory cmake --build "$(BUILD)" --parallel $(JOBS)

.PHONY: all run bench test test-emulated test-gpu test-python test-reference lint format clean
.NOTPARALLEL:

# Builds $(BUILD)/lockstep and $(BUILD)/examples, and installs nothing.
all:
	@scripts/packages.sh check build
	$(configure)
	$(compile) --target lockstep_cli examples

# These two reach the program through the environment, so that neither make nor the shell interprets them.
unexport MODEL PROMPT
run: export RUN_MODEL := $(value MODEL)
run: export RUN_PROMPT := $(value PROMPT)
run:
	@scripts/packages.sh install build download
	$(configure)
	$(compile) --target lockstep_cli
	@set -x; "$(BUILD)/lockstep" run "$$RUN_MODEL" $(if $(QUANT),--quant $(QUANT)) -p "$$RUN_PROMPT"

# CUDA takes longer to compile than all the tests take to run, so where no GPU could run it they have a build without it.
ifeq ($(shell nvidia-smi -L >/dev/null 2>&1 && echo present),)
test test-reference: override BUILD := $(BUILD)-cpu
test test-reference: override CMAKE_FLAGS := -DLOCKSTEP_CUDA=OFF $(CMAKE_FLAGS)
endif

# Needs no GPU and, once the packages are there, no network.
test:
	@scripts/packages.sh install build test
	$(configure) -DLOCKSTEP_TESTS=ON
	$(compile)
	@scripts/test.sh "$(BUILD)" $(JOBS)

# Tests the instruction sets that this x86-64 processor may lack. On Debian it adds arm64 to the system's packages.
test-emulated:
	@scripts/packages.sh install build test emulate
	@scripts/test_emulated.sh "$(BUILD)" $(JOBS) $(CMAKE_FLAGS)

# On an H100: the GPU's tests, its sanitizers, and the table in docs/performance.md. GGUF=FILE adds `run` beside `bench`.
test-gpu:
	@nvidia-smi -L >/dev/null 2>&1 || { echo 'test-gpu needs an NVIDIA GPU, and nvidia-smi finds none' >&2; exit 1; }
	@scripts/packages.sh install build test
	$(configure) -DLOCKSTEP_TESTS=ON
	$(compile)
	cmake -S . -B "$(BUILD)-sm86" $(CMAKE_FLAGS) -DLOCKSTEP_TESTS=ON -DLOCKSTEP_CUDA_AS_SM86=ON
	cmake --build "$(BUILD)-sm86" --parallel $(JOBS)
	@scripts/test_gpu.sh "$(BUILD)" "$(BUILD)-sm86" --chart "$(BUILD)/models-h100.svg" $(if $(GGUF),--run "$(GGUF)")

# Builds the programs that docs/performance.md uses, in $(BUILD)/bench.
bench:
	@scripts/packages.sh install build test
	$(configure) -DLOCKSTEP_TESTS=ON
	$(compile) --target lockstep_cli limits operations sweep_maths

# Installs the Python package as a user would, and tests it with NumPy and PyTorch.
test-python:
	@scripts/packages.sh install build venv python
	@scripts/venv.sh "$(VENV)" requirements/reference.txt
	"$(VENV)/bin/python" -m pip install --quiet --disable-pip-version-check --force-reinstall --no-deps .
	$(configure)
	$(compile) --target lockstep_cli
	LOCKSTEP="$$(cd "$(BUILD)" && pwd)/lockstep" "$(VENV)/bin/python" -m pytest tests/python

# Compares with transformers, on real weights too. It downloads several gigabytes the first time.
test-reference:
	@scripts/packages.sh install build test download venv
	@scripts/venv.sh "$(VENV)" requirements/reference.txt
	$(configure) -DLOCKSTEP_TESTS=ON
	$(compile) --target lockstep_cli render_chat
	LOCKSTEP="$$(cd "$(BUILD)" && pwd)/lockstep" "$(VENV)/bin/python" -m pytest tests/reference

lint:
	@scripts/packages.sh install build test lint venv python
	@scripts/venv.sh "$(VENV)" requirements/lint.txt
	$(configure) -DLOCKSTEP_TESTS=ON -DLOCKSTEP_PYTHON=ON
	@scripts/lint.sh check "$(VENV)" "$(BUILD)" $(JOBS)

format:
	@scripts/packages.sh install lint venv
	@scripts/venv.sh "$(VENV)" requirements/lint.txt
	@scripts/lint.sh format "$(VENV)"

clean:
	rm -rf "$(BUILD)" "$(BUILD)-cpu" "$(BUILD)-arm" "$(BUILD)-x86" "$(BUILD)-sm86"
