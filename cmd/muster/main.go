// Command muster measures, sizes, routes, drains and drills pools of LLM
// inference replicas.
package main

import (
	"os"

	"muster/internal/cli"
)

func main() { os.Exit(cli.Main()) }
