# A Debian machine that runs the Mininet back end, under VirtualBox or libvirt, on x86-64 or Arm:
#
#   vagrant up
#   vagrant ssh -c 'cd /vagrant && sudo ./fabriclab run allreduce-congestion --backend mininet'
#
# /vagrant is this folder, shared both ways, so results/ appears on the host. In the machine, `sudo fabriclab` and
# `sudo python3 SCRIPT` work from any folder.
on_arm = RbConfig::CONFIG["host_cpu"].match?(/arm64|aarch64/)
Vagrant.require_version ">= 2.4.0" if on_arm # older ones cannot choose a box by architecture

Vagrant.configure("2") do |config|
  config.vm.box = "bento/debian-12"
  config.vm.hostname = "fabriclab"

  config.vm.provider "virtualbox" do |machine|
    machine.cpus = 2
    machine.memory = 4096
  end

  config.vm.provider "libvirt" do |machine, override|
    machine.cpus = 2
    machine.memory = 4096
    machine.machine_virtual_size = 20 # GB
    override.vm.box = "cloud-image/debian-12" # Bento builds no Arm box for libvirt
    # Left to choose, Vagrant may take rsync, which copies only to the guest. Debian has no NFS over UDP.
    override.vm.synced_folder ".", "/vagrant", type: "nfs", nfs_version: 4, nfs_udp: false
    if on_arm # the provider's defaults describe a PC
      machine.machine_arch = "aarch64"
      machine.machine_type = "virt"
      machine.cpu_mode = "host-passthrough"
      machine.features = ["acpi"]
      machine.loader = "/usr/share/AAVMF/AAVMF_CODE.fd"
      machine.nvram = "/var/lib/libvirt/qemu/nvram/fabriclab_VARS.fd"
      machine.graphics_type = "none"
      machine.inputs = []
    end
  end

  # The venv stays out of the synced folder, which the host may use with another Python or system.
  config.vm.provision "shell", inline: <<~SHELL
    set -e
    export FABRICLAB_VENV=/home/vagrant/fabriclab-venv
    grep -qs FABRICLAB_VENV /etc/environment || echo "FABRICLAB_VENV=$FABRICLAB_VENV" >> /etc/environment
    echo 'Defaults env_keep += "FABRICLAB_VENV"' > /etc/sudoers.d/fabriclab
    bash /vagrant/fabriclab system-wide
  SHELL
end
