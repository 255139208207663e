"""A boot partition as pi-gen builds it and Raspberry Pi Imager 2 customises it."""

INSTANCE_ID = "rpi-imager-1799394384000"
CMDLINE = (
    "console=serial0,115200 console=tty1 root=PARTUUID=5ce85f2b-02 rootfstype=ext4 fsck.repair=yes rootwait"
    f" resize cfg80211.ieee80211_regdom=DE ds=nocloud;i={INSTANCE_ID}"
)
USER_DATA = """\
#cloud-config
manage_resolv_conf: false

hostname: "kitchen"
manage_etc_hosts: true
packages:
- avahi-daemon
apt:
  preserve_sources_list: true
  conf: |
    Acquire {
      Check-Date "false";
    };
timezone: "Europe/Berlin"
user:
  name: "cook"
  shell: /bin/bash
  lock_passwd: true
  ssh_authorized_keys:
    - "SSH_KEY"
  sudo: null
ssh_pwauth: false
runcmd:
  - [ systemctl, enable, --now, ssh ]
"""
ETHERNET_CONFIG = """\
network:
  version: 2
  ethernets:
    eth0:
      dhcp4: true
      dhcp6: true
      optional: true
"""
WIFI_CONFIG = """\
  wifis:
    wlan0:
      dhcp4: true
      regulatory-domain: "DE"
      access-points:
        "Küche":
          password: "passphrase"
      optional: true
"""


def write_imager_card(directory, ssh_key="ssh-ed25519 AAAA", has_wifi=True):
    """Create the partition's files in `directory`, for the host `kitchen` and the user `cook`."""
    contents_by_name = {
        "cmdline.txt": CMDLINE,
        "config.txt": "arm_64bit=1\n",
        "issue.txt": "Raspberry Pi reference 2026-11-30\nGenerated using pi-gen, stage2\n",
        "kernel8.img": "",
        "kernel_2712.img": "",
        "meta-data": f"instance-id: {INSTANCE_ID}\n",
        "network-config": ETHERNET_CONFIG + (WIFI_CONFIG if has_wifi else ""),
        "user-data": USER_DATA.replace("SSH_KEY", ssh_key),
    }
    directory.mkdir()
    for name, contents in contents_by_name.items():
        (directory / name).write_bytes(contents.encode())
    return directory
