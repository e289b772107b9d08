// Command soak checks that muster stays right and stays small: through 100,000
// short streams with kills and drains, and at ten times its pool's capacity. It
// prints the tables of docs/evidence.md, and exits non-zero if a bar is missed.
//
//	go run ./bench/soak [-only streams|overload]
package main

import (
	"context"
	"errors"
	"flag"
	"time"

	"muster/bench/rig"
)

const replicas = 4

func main() {
	only := flag.String("only", "", "run one `part`: streams or overload (default: both)")
	streams := flag.Int("streams", 100_000, "`count` of streams to soak")
	flood := flag.Duration("flood", 10*time.Second, "how long each overload lasts")
	rig.Main(func(ctx context.Context, g *rig.Rig) error {
		soaks, floods := rig.Chosen(*only, "streams"), rig.Chosen(*only, "overload")
		if *streams < rounds*clients || *flood <= 0 || !soaks && !floods {
			return errors.New("-streams must be at least 640, -flood positive, and -only streams or overload")
		}
		if soaks {
			if err := soak(ctx, g, *streams); err != nil {
				return err
			}
		}
		if floods {
			return overload(ctx, g, *flood)
		}
		return nil
	})
}
