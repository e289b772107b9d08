package lead

import "golang.org/x/sys/unix"

// processSpace names this boot.
func processSpace() (string, error) { return unix.Sysctl("kern.bootsessionuuid") }
