package lead

import (
	"errors"
	"os"
)

// processSpace names this boot and this PID namespace, since each container has ids of its own.
func processSpace() (string, error) {
	boot, bootErr := os.ReadFile("/proc/sys/kernel/random/boot_id")
	namespace, err := os.Readlink("/proc/self/ns/pid")
	return string(boot) + namespace, errors.Join(bootErr, err)
}
