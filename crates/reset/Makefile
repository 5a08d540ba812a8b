# Builds and installs the C library and the OpenSSL provider.
# Usage: make -C crates/reset [install] [PREFIX=/usr/local] [DESTDIR=]

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
DATADIR ?= $(PREFIX)/share
CARGO ?= cargo
CARGO_TARGET_DIR ?= ../../target

built := $(CARGO_TARGET_DIR)/release
version := $(shell sed -n 's/^version = "\(.*\)"/\1/p' ../../Cargo.toml)
module := $(LIBDIR)/ossl-modules/cordon.so
fill := sed -e 's|@LIBDIR@|$(LIBDIR)|; s|@INCLUDEDIR@|$(INCLUDEDIR)|; s|@VERSION@|$(version)|; s|@MODULE@|$(module)|'
products := $(addprefix $(built)/libcordon_reset_,c.a c.so openssl.so)

.PHONY: all install

all: $(products)

# Only if a source is newer, so that `sudo make install` needs no cargo.
$(products) &: $(wildcard src/*.rs Cargo.toml */src/*.rs */build.rs */Cargo.toml)
	$(CARGO) build --release --locked --target-dir $(CARGO_TARGET_DIR) -p cordon-reset-c -p cordon-reset-openssl
	touch $(products)

install: $(products)
	install -Dm644 -t $(DESTDIR)$(INCLUDEDIR) c/include/*.h
	install -Dm644 $(built)/libcordon_reset_c.a $(DESTDIR)$(LIBDIR)/libcordon_reset.a
	install -Dm755 $(built)/libcordon_reset_c.so $(DESTDIR)$(LIBDIR)/libcordon_reset.so.0
	ln -sf libcordon_reset.so.0 $(DESTDIR)$(LIBDIR)/libcordon_reset.so
	install -Dm755 $(built)/libcordon_reset_openssl.so $(DESTDIR)$(module)
	install -d $(DESTDIR)$(LIBDIR)/pkgconfig $(DESTDIR)$(DATADIR)/cordon
	$(fill) c/cordon-reset.pc.in >$(DESTDIR)$(LIBDIR)/pkgconfig/cordon-reset.pc
	$(fill) openssl/openssl.cnf.in >$(DESTDIR)$(DATADIR)/cordon/openssl.cnf
