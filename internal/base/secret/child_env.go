package secret

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// ownVariable matches the variables that open muster's store, its admin port
// and its collector.
var ownVariable = regexp.MustCompile(`^(PG\w+|MUSTER_\w*(TOKEN|STORE|KEY|SECRET)\w*|OTEL_\w*(HEADERS|CLIENT_KEY))$`)

// keyVariables holds the name of each variable that any pool's engine key has
// been in, since a pool that a reload removes leaves its key in the environment.
var keyVariables sync.Map

// RegisterKeyVariable says that the variable holds an engine's key.
func RegisterKeyVariable(name string) { keyVariables.Store(name, true) }

// ChildEnv is the environment for an engine or a hook: muster's, without its
// own secrets and without any engine's key but ownKey.
func ChildEnv(ownKey string) []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, value, _ := strings.Cut(variable, "=")
		if _, isKey := keyVariables.Load(name); isKey {
			return strings.TrimSpace(value) != ownKey
		}
		return ownVariable.MatchString(name) && name != "PGID" // a container's group, and not PostgreSQL's
	})
}
