package unit

import "fmt"

// Count writes a number of things whose plural adds an s: "1 replica", "4 replicas".
func Count[N int | int64](n N, thing string) string {
	if n == 1 {
		return "1 " + thing
	}
	return fmt.Sprintf("%d %ss", n, thing)
}

// MaxReplicas bounds one pool, so that a slip of the finger cannot start a
// million processes.
const MaxReplicas = 4096
