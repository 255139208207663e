#!/bin/bash
# first-install.sh [extended]: follow docs/first-boot.md on a minimal system: install, receive an event, and remove.
# With `extended`, it also upgrades, and installs beside a broker that has its own configuration.
set -euxo pipefail
install=/srv/emosense/deploy/install.sh
[[ -x $install ]] # it changes the whole system, so it runs only in the root that installer.sh creates
until getent hosts deb.debian.org; do sleep 2; done
list_installed_packages() { dpkg-query -Wf '${db:Status-Status} ${Package}\n' | sed -n 's/^installed //p' | sort; }
list_installed_packages >/root/packages-before

time $install 2>&1 | tee /root/install.log
subscribe=$(grep '^mosquitto_sub ' /root/install.log)
password=$(sed -n 's/^Password: //p' /root/install.log)
grep -q '^Page: *http://' /root/install.log
[[ $(stat -c %U "/proc/$(systemctl show --value -p MainPID emosense)") = _emosense ]]
systemd-analyze security --threshold=25 emosense | tail -1

sed -i 's/^# source = "auto"/source = "demo"\nfps = 4/' /boot/firmware/emosense.toml
systemctl restart emosense
until getent hosts "$HOSTNAME.local"; do sleep 2; done
eval "$subscribe -C 1 -W 600" | grep '"emotion"'
if journalctl -k | grep -i 'out of memory'; then exit 1; fi
grep -E 'MemTotal|SwapTotal' /proc/meminfo

if [[ ${1:-} = extended ]]; then
    # Changing mqtt.host through the web API stops the local broker, and restoring localhost starts it again.
    for host in "" localhost; do
        python3 -c "import urllib.request as http, base64, json
login = 'Basic ' + base64.b64encode(b'emosense:$password').decode()
body, headers = json.dumps({'mqtt': {'host': '$host'}}).encode(), {'Content-Type': 'application/json', 'Authorization': login}
http.urlopen(http.Request('http://localhost/api/settings', body, headers, method='PATCH'))"
        timeout 60 sh -c "until [ \$(systemctl is-active mosquitto) = $([[ $host ]] || echo -n in)active ]; do sleep 1; done"
    done
    eval "$subscribe -C 1 -W 60" | grep '"emotion"'

    emosense pause
    echo 'Changed by git pull.' >>/srv/emosense/NOTICE
    $install | grep -Fx "Password: $password"
    grep -q 'Changed by git pull' /usr/share/doc/emosense/NOTICE
    [[ $(emosense status) = paused ]]
fi

$install --remove
[[ -z $(find / -xdev -iname '*emosense*' -not -path '/srv/*' -not -path '/run/*' -not -name emosense.service.d) ]]
if grep emosense /etc/passwd /etc/group; then exit 1; fi
echo "remaining packages: $(list_installed_packages | comm -13 /root/packages-before - | xargs)"
if command -v mosquitto || command -v gcc; then exit 1; fi

if [[ ${1:-} = extended ]]; then
    apt-get install -qy --no-install-recommends mosquitto
    echo 'max_keepalive 60' >/etc/mosquitto/conf.d/custom.conf
    systemctl restart mosquitto
    ($install 2>&1 || true) | grep -F -- --plain
    $install --plain | grep -E 'ok +broker'
fi
echo 'First-install test passed.'
