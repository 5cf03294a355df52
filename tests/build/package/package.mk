# Tests nnk as a package: the tarball, the installation, pkg-config and CMake, used from outside the checkout.

.PHONY: test-package

test-package:
	@tests/build/package/run.sh
