#!/bin/bash
# package.sh ARCH OUTPUT_DIRECTORY: build the emosense and emosense-appliance Debian packages from this checkout.
# It needs Debian trixie with the packages in build-tools.txt, and PyPI.
set -euo pipefail
umask 022
arch=$1 cpu=$(sed 's/arm64/aarch64/; s/amd64/x86_64/' <<<"$1") output_directory=$(realpath "$2")
# shellcheck source=deploy/roots.sh
source "$(dirname "$0")/roots.sh"
checkout=$(dirname "$DEPLOY")
# Not in /tmp, which is a tmpfs on trixie.
work_directory=$(mktemp -d /var/tmp/emosense-build.XXXXXX)
trap 'rm -rf "$work_directory"' EXIT
cd "$work_directory"
export TMPDIR=$work_directory PIP_ROOT_USER_ACTION=ignore PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_QUIET=1
cp -r "$DEPLOY"/{emosense,emosense-appliance} .

/usr/bin/python3 -m pip install --no-compile --target tools 'setuptools>=70' 'cython>=3.3'
mkdir source
tar -C "$checkout" --exclude='*.so' --exclude=__pycache__ -c \
    emosense appliance firmware models setup.py setup.cfg pyproject.toml MANIFEST.in README.md LICENSE NOTICE |
    tar -C source -x
# The two _PYTHON_ variables are Debian's mechanism for cross-compiling with setuptools.
PYTHONPATH=$work_directory/tools CC="$cpu-linux-gnu-gcc" LDSHARED="$cpu-linux-gnu-gcc -shared" \
    _PYTHON_HOST_PLATFORM=linux-$cpu _PYTHON_SYSCONFIGDATA_NAME=_sysconfigdata__$cpu-linux-gnu \
    /usr/bin/python3 -m pip wheel --no-deps --no-build-isolation --wheel-dir wheel ./source

# /usr/lib/emosense is a virtual environment with access to the system's site-packages.
venv=emosense/usr/lib/emosense
site_packages=$venv/lib/python3.13/site-packages
mkdir -p $venv/bin
ln -s /usr/bin/python3.13 $venv/bin/python
printf 'home = /usr/bin\ninclude-system-site-packages = true\n' >$venv/pyvenv.cfg
/usr/bin/python3 -m pip install --no-deps --no-compile --only-binary=:all: \
    --platform={linux,manylinux2014,manylinux_2_27,manylinux_2_28}_"$cpu" \
    --target $site_packages --requirement "$DEPLOY"/bundled.txt wheel/*.whl
rm -r ${site_packages:?}/bin $site_packages/emosense-*/direct_url.json $site_packages/ai_edge_litert/{vendors,*Accelerator.so}
/usr/bin/python3 -m compileall -q -s emosense -p / $site_packages

install -Dm644 "$DEPLOY"/emosense.service -t emosense/usr/lib/systemd/system
cat "$DEPLOY"/{emosense.service,emosense@.conf} >emosense/usr/lib/systemd/system/emosense@.service
install -Dm644 "$DEPLOY"/emosense.toml -t emosense/etc/emosense
install -Dm644 "$checkout"/LICENSE emosense/usr/share/doc/emosense/copyright
cp -r "$checkout"/{README.md,NOTICE,docs} emosense/usr/share/doc/emosense

for package in emosense emosense-appliance; do
    chmod -R u=rwX,go=rX $package
    sed -i "s/@VERSION@/$VERSION/; s/@ARCH@/$arch/; s/@SIZE@/$(du -sk $package | cut -f1)/" $package/DEBIAN/control
    dpkg-deb --root-owner-group -Z"${COMPRESSION:-zstd}" -z6 --build $package "$output_directory"
done
