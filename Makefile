# The front door over CMake. Set any of these on the command line, as in: make run PROMPT='Why is the sky blue?'
BUILD = build
CMAKE_FLAGS =
JOBS = $(shell getconf _NPROCESSORS_ONLN)
VENV = .venv
PREFIX = /usr/local
DIST = dist
FUZZ_SECONDS = 600
MODEL = hf:HuggingFaceTB/SmolLM2-135M-Instruct
QUANT = q8_0
PROMPT = What is the capital of France?

configure = cmake -S . -B "$(BUILD)" $(CMAKE_FLAGS)
compile = MAKEFLAGS=--no-print-directory cmake --build "$(BUILD)" --parallel $(JOBS)

.PHONY: all run install deb wheel plain-wheel installed-wheel bench interface lint format clean
.PHONY: test test-server test-emulated test-gpu test-vulkan test-apple test-python test-install test-reference test-docs fuzz
.PHONY: test-release
.NOTPARALLEL:

# Builds $(BUILD)/lockstep, the libraries and $(BUILD)/examples, and installs nothing.
all:
	@scripts/packages.sh check build
	$(configure)
	$(compile) --target lockstep_installed examples

# These two reach the program through the environment, so that neither make nor the shell interprets them.
unexport MODEL PROMPT
run: export RUN_MODEL := $(value MODEL)
run: export RUN_PROMPT := $(value PROMPT)
run:
	@scripts/packages.sh install build vulkan download
	$(configure)
	$(compile) --target lockstep_cli
	@set -x; "$(BUILD)/lockstep" run "$$RUN_MODEL" $(if $(QUANT),--quant $(QUANT)) -p "$$RUN_PROMPT"

# CMake reads DESTDIR from the environment, where make puts it. Not every shell expands the ~ in PREFIX=~/.local.
install: export INSTALL_PREFIX := $(PREFIX)
install: all
	@case $$INSTALL_PREFIX in '~' | '~'/*) INSTALL_PREFIX=$$HOME$${INSTALL_PREFIX#?} ;; esac; \
		set -x; cmake --install "$(BUILD)" --prefix "$$INSTALL_PREFIX"

# These two write their package to $(DIST).
deb:
	@scripts/packages.sh install build vulkan deb
	$(configure)
	$(compile) --target lockstep_installed
	@packaging/debian/build.sh "$(BUILD)" "$(DIST)"

wheel: plain-wheel
	mkdir -p "$(DIST)" && rm -f "$(DIST)"/lockstep-*.whl
ifeq ($(shell uname),Linux)
	@scripts/packages.sh install manylinux
	"$(VENV)/wheel/bin/python" packaging/wheel/repair.py $(plain_wheel) "$(DIST)"
else
	cp $(plain_wheel) "$(DIST)"
endif

# This one needs the system's libraries. pip's isolation would have everything compiled afresh each time.
plain_wheel = "$(BUILD)"/plain/lockstep-*.whl
plain-wheel:
	@scripts/packages.sh install build vulkan venv python
	@scripts/venv.sh "$(VENV)/wheel" requirements/wheel.txt
	rm -f $(plain_wheel)
	CMAKE_ARGS="$(CMAKE_FLAGS) $$CMAKE_ARGS" CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) "$(VENV)/wheel/bin/python" -m pip wheel \
		--disable-pip-version-check --no-deps --no-build-isolation --config-settings build-dir="$(BUILD)/wheel" --wheel-dir "$(BUILD)/plain" .

# CUDA takes longer to compile than all the tests take to run, so where no GPU could run it they have a build without it.
ifeq ($(shell nvidia-smi -L >/dev/null 2>&1 && echo present),)
without_cuda = test test-server test-reference test-vulkan test-python test-install test-docs interface
$(without_cuda): override BUILD := $(BUILD)-cpu
$(without_cuda): override CMAKE_FLAGS := -DLOCKSTEP_CUDA=OFF $(CMAKE_FLAGS)
endif

# Installs any system packages that are missing, with apt or Homebrew. Beyond that it needs no network, and no GPU.
test:
	@scripts/packages.sh install build vulkan test
	$(configure) -DLOCKSTEP_TESTS=ON
	$(compile)
	@scripts/test.sh "$(BUILD)" $(JOBS)

# All that CI can check, whether or not its inputs have changed. test-gpu is the one check that it leaves out.
test-release:
	@.ci/run --all

# The server with OpenAI's client and behind nginx, its page in Chromium, and a soak, which a ThreadSanitizer build
# also gets. All on loopback.
test-server:
	@scripts/packages.sh install build vulkan venv proxy browser
	@scripts/venv.sh "$(VENV)/server" requirements/server.txt
	$(configure)
	$(compile) --target lockstep_cli
	cmake -S . -B "$(BUILD)/threads" -DLOCKSTEP_SANITIZE_THREADS=ON -DLOCKSTEP_CUDA=OFF -DLOCKSTEP_VULKAN=OFF
	cmake --build "$(BUILD)/threads" --parallel $(JOBS) --target lockstep_cli
	LOCKSTEP="$(BUILD)/lockstep" LOCKSTEP_TSAN="$(BUILD)/threads/lockstep" "$(VENV)/server/bin/python" -m pytest tests/server

# Tests the instruction sets that this x86-64 processor may lack. On Debian it adds arm64 to the system's packages.
test-emulated:
	@scripts/packages.sh install build test emulate
	@scripts/test_emulated.sh "$(BUILD)" $(JOBS) $(CMAKE_FLAGS)

# Runs the kernel tests and `verify` on lavapipe, Mesa's software Vulkan device, under the validation layers.
test-vulkan:
	@scripts/packages.sh install build vulkan test lavapipe
	$(configure) -DLOCKSTEP_TESTS=ON -DLOCKSTEP_VULKAN=ON
	$(compile)
	@scripts/test_vulkan.sh "$(BUILD)" $(JOBS)

# Cross-compiles the kernel library for arm64 macOS, and translates its shaders to Metal's language.
test-apple:
	@scripts/packages.sh install build vulkan apple venv
	@scripts/venv.sh "$(VENV)/apple" requirements/apple.txt
	@scripts/test_apple.sh "$(BUILD)-apple" $(JOBS) "$(VENV)/apple" $(CMAKE_FLAGS)

# On an H100: the GPU's tests, its sanitizers, and the table in docs/performance.md. GGUF=FILE adds `run` beside `bench`.
test-gpu:
	@nvidia-smi -L >/dev/null 2>&1 || { echo 'test-gpu needs an NVIDIA GPU, and nvidia-smi finds none' >&2; exit 1; }
	@scripts/packages.sh install build vulkan test
	$(configure) -DLOCKSTEP_TESTS=ON -DLOCKSTEP_CUDA=ON
	$(compile)
	cmake -S . -B "$(BUILD)-sm86" $(CMAKE_FLAGS) -DLOCKSTEP_CUDA=ON -DLOCKSTEP_TESTS=ON -DLOCKSTEP_CUDA_AS_SM86=ON
	cmake --build "$(BUILD)-sm86" --parallel $(JOBS)
	@scripts/test_gpu.sh "$(BUILD)" "$(BUILD)-sm86" --chart "$(BUILD)/models-h100.svg" $(if $(GGUF),--run "$(GGUF)")

# Builds the programs that docs/performance.md uses, in $(BUILD)/bench.
bench:
	@scripts/packages.sh install build test
	$(configure) -DLOCKSTEP_TESTS=ON
	$(compile) --target lockstep_cli limits operations sweep_maths

# The packages that tests make must not replace those in $(DIST).
test-install: override DIST = $(BUILD)/dist

# Installs the wheel, and tests it with NumPy and PyTorch.
test-python: installed-wheel
	LOCKSTEP="$(BUILD)/lockstep" "$(VENV)/bin/python" -m pytest tests/python

# Runs the examples in the README and the manual, and follows their links. It downloads a small model.
test-docs: installed-wheel
	@scripts/packages.sh install download proxy
	@scripts/venv.sh "$(VENV)" requirements/server.txt
	LOCKSTEP="$(BUILD)/lockstep" "$(VENV)/bin/python" -m pytest tests/docs

installed-wheel: plain-wheel
	@scripts/venv.sh "$(VENV)" requirements/reference.txt
	"$(VENV)/bin/python" -m pip install --quiet --disable-pip-version-check --force-reinstall --no-deps $(plain_wheel)
	$(configure)
	$(compile) --target lockstep_installed

# Fuzzes each parser for FUZZ_SECONDS, under sanitizers. FUZZ_SECONDS=quick makes a few runs that are always the same.
fuzz:
	@scripts/packages.sh install build fuzz
	@scripts/fuzz.sh "$(BUILD)-fuzz" $(JOBS) $(FUZZ_SECONDS)

# Uses what 'make install', 'make deb' and 'make wheel' give, outside the checkout. Linux only.
test-install: deb wheel
	@scripts/packages.sh install test consumers
	LOCKSTEP="$(BUILD)/lockstep" LOCKSTEP_DIST="$(DIST)" LOCKSTEP_PYTHON="$(VENV)/wheel/bin/python" pytest tests/install

# Adds what is new in the public interface to tests/interface/record.txt. It refuses a change that would break a user.
interface:
	@scripts/packages.sh install build vulkan test
	$(configure)
	$(compile) --target lockstep_cli
	python3 tests/interface/record.py "$(BUILD)/lockstep"

# Compares with transformers, on real weights too. It downloads several gigabytes the first time.
test-reference:
	@scripts/packages.sh install build test download venv
	@scripts/venv.sh "$(VENV)" requirements/reference.txt
	$(configure) -DLOCKSTEP_TESTS=ON
	$(compile) --target lockstep_cli lockstep_shared render_chat
	LOCKSTEP="$$(cd "$(BUILD)" && pwd)/lockstep" "$(VENV)/bin/python" -m pytest tests/reference

lint:
	@scripts/packages.sh install build vulkan test lint venv python
	@scripts/venv.sh "$(VENV)" requirements/lint.txt
	$(configure) -DLOCKSTEP_TESTS=ON -DLOCKSTEP_PYTHON=ON
	@scripts/lint.sh check "$(VENV)" "$(BUILD)" $(JOBS)

format:
	@scripts/packages.sh install lint venv
	@scripts/venv.sh "$(VENV)" requirements/lint.txt
	@scripts/lint.sh format "$(VENV)"

clean:
	rm -rf "$(BUILD)" $(foreach kind,cpu arm x86 sm86 apple fuzz ci cuda sanitize sanitize-cpu reference reference-cpu,"$(BUILD)-$(kind)")
