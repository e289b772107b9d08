package fleet

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"

	"muster/internal/base/secret"
)

// Spec says how to start a replica. Its command may hold secrets: show and
// record only its String, or secret.MaskCommand of it.
type Spec struct {
	// Command is the engine's command line, with its placeholders.
	Command []string `json:"command,omitempty"`
	// Image is a container image, for fleets that start containers.
	Image string `json:"image,omitempty"`
	// Template is a digest of the rest of what such a fleet starts.
	Template string `json:"template,omitempty"`
	// Revision tells apart two deploys of one command, between which the
	// program or the weights may have changed on disk.
	Revision string `json:"revision,omitempty"`
}

// IsZero reports whether the spec names nothing to start.
func (s Spec) IsZero() bool { return len(s.Command) == 0 && s.Image == "" }

// Version is a short digest of the spec, or empty for the zero Spec.
func (s Spec) Version() string {
	if s.IsZero() {
		return ""
	}
	sum := sha256.Sum256([]byte(strings.Join(append([]string{s.Image + s.Template, s.Revision}, s.Command...), "\x00")))
	return hex.EncodeToString(sum[:4])
}

// SameCommand reports whether two specs differ at most in their revision.
func (s Spec) SameCommand(other Spec) bool {
	return s.Image == other.Image && s.Template == other.Template && slices.Equal(s.Command, other.Command)
}

// String is the image or the masked command, quoted as for a shell.
func (s Spec) String() string {
	return strings.TrimSpace(s.Image + " " + secret.ShowCommand(s.Command))
}
