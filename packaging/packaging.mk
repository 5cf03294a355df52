# `make install`, `make uninstall` and `make dist`. CMakeLists.txt installs the same files.

.PHONY: install uninstall dist

PREFIX ?= /usr/local
VERSION = $(shell sed -n 's/^.define NNK_VERSION "\(.*\)"/\1/p' nnk.h)
INSTALLED_HEADERS = $(HEADERS) extras/nnk_opencl.h

# ROOT is passed through the environment, so that it may contain spaces and quotes.
install uninstall: export ROOT = $(DESTDIR)$(PREFIX)

install:
	$(if $(filter ~%,$(firstword $(ROOT))),$(error The shell left the ~ in $(ROOT) unexpanded: write $$HOME))
	umask 022 && mkdir -p "$$ROOT/include" "$$ROOT/share/pkgconfig" "$$ROOT/share/cps"
	install -m 644 $(INSTALLED_HEADERS) "$$ROOT/include"
	$(call install_template,share/cps/nnk.cps)
	$(call install_template,share/pkgconfig/nnk.pc)

# This writes only to the destination, so `sudo make install` leaves no root-owned file in build/.
install_template = sed 's/@VERSION@/$(VERSION)/' packaging/$(notdir $1).in >"$$ROOT/$1" && chmod 644 "$$ROOT/$1"

uninstall:
	rm -f $(foreach header,$(notdir $(INSTALLED_HEADERS)),"$$ROOT/include/$(header)")
	rm -f "$$ROOT/share/pkgconfig/nnk.pc" "$$ROOT/share/cps/nnk.cps"

# Archives the current contents of the tracked files. `stash create` changes no file or branch, and prints nothing for a
# clean tree.
dist:
	@git update-index -q --refresh
	changed=$$(git stash create) && \
	    git -c tar.umask=022 archive --prefix=nnk-$(VERSION)/ -o nnk-$(VERSION).tar.gz $${changed:-HEAD}
