"""The names in the launch contract: what a launcher sets and an app reads."""

BUNDLE = "GAMECULT_IDUNN_RUNTIME_BUNDLE"
CANDIDATE_BIND = "GAMECULT_IDUNN_CANDIDATE_BIND"
WRITE_LEASE = "GAMECULT_IDUNN_PROCESS_WRITE_LEASE"
STATE_DIRECTORY = "STATE_DIRECTORY"

# In the bundle directory.
EXPECTED_FILE = "expected.cc"
ACTIVATION_FILE = "activation.cc"

# Two open files, passed in the manner of systemd's socket activation.
FIRST_DESCRIPTOR = 3
ACTIVATION_KEY_DESCRIPTOR = "gamecult-idunn-runtime-activation-key"
PRESENCE_IDENTITY_DESCRIPTOR = "gamecult-runtime-presence-identity"
DESCRIPTOR_NAMES = f"{ACTIVATION_KEY_DESCRIPTOR}:{PRESENCE_IDENTITY_DESCRIPTOR}"

# Beyond Idunn's contract: the same two files by path, for workers that inherit no descriptors.
ACTIVATION_KEY_FILE = "RECONCILE_ACTIVATION_KEY"
PRESENCE_IDENTITY_FILE = "RECONCILE_PRESENCE_IDENTITY"

# The id in one of these binds an identity to its host.
MACHINE_ID_FILES = ("/etc/machine-id", "/var/lib/dbus/machine-id")
