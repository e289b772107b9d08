package gate

import "syscall"

// becomeInit returns the engine's attributes. On macOS, launchd reaps its orphans.
func becomeInit() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
