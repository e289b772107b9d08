package table

import (
	"sync"
	"time"
	_ "time/tzdata" // a container may have no zone database
)

type date struct {
	midnight time.Duration
	// repeated has a bit for each hour of the day that some country has twice.
	repeated uint32
}

// summerZones has a zone for each rule by which summer time ends.
var summerZones = sync.OnceValue(func() (zones []*time.Location) {
	for _, name := range []string{
		"Europe/London", "Europe/Berlin", "Europe/Athens", "Atlantic/Azores", "America/New_York", "America/Havana",
		"America/Santiago", "America/Nuuk", "Australia/Sydney", "Asia/Beirut", "Africa/Cairo", "Africa/Casablanca",
	} {
		if zone, err := time.LoadLocation(name); err == nil {
			zones = append(zones, zone)
		}
	}
	return zones
})

func newDate(midnight time.Time) date {
	d := date{midnight: time.Duration(midnight.UnixNano())}
	for _, zone := range summerZones() {
		for hour := range 24 {
			if early, late := readings(zone, d.midnight+time.Duration(hour)*time.Hour); early != late {
				d.repeated |= 1 << hour
			}
		}
	}
	return d
}

// readings returns the instants at which a zone's clocks show a time. They
// differ only in the hour that repeats.
func readings(zone *time.Location, local time.Duration) (early, late time.Duration) {
	offsetAt := func(at time.Duration) time.Duration {
		_, seconds := time.Unix(0, int64(at)).In(zone).Zone()
		return time.Duration(seconds) * time.Second
	}
	early, late = local-offsetAt(local-day), local-offsetAt(local+day)
	switch {
	case early == late || late+offsetAt(late) != local:
		return early, early
	case early+offsetAt(early) != local:
		return late, late
	default:
		return early, late
	}
}

// A fold follows the rows through the hour that repeats.
type fold struct {
	// from and to are the earliest and latest instants that its rows could be.
	previous, from, to time.Duration
	rows, switches     int
	late               bool
}

// place finds the instant of a time with no zone. In the hour that repeats, that
// is the reading nearer the row before.
func (c *Cells) place(line int, d date, clock time.Duration) time.Duration {
	if c.Zone == nil {
		if c.MayRepeat == 0 && d.repeated>>uint(clock/time.Hour)&1 == 1 {
			c.MayRepeat = line
		}
		return d.midnight + clock
	}
	f := &c.fold
	at, late := readings(c.Zone, d.midnight+clock)
	if at != late {
		isLate := (late - f.previous).Abs() <= (at - f.previous).Abs()
		if c.ShareHour {
			isLate = f.rows%2 == 1
		}
		if f.rows == 0 {
			f.from, f.to = at, late
		} else if isLate != f.late {
			f.switches++
		}
		f.from, f.to = min(f.from, at), max(f.to, late)
		if f.rows, f.late = f.rows+1, isLate; isLate {
			at = late
		}
	}
	f.previous = at
	return at
}

// MixedHour reports whether the rows of the hour that repeats did not come as one
// pass and then the other, as in a file that is sorted by the clock or not at
// all. It takes the first and last times read, and is false once ShareHour is set.
func (c *Cells) MixedHour(earliest, latest time.Duration) bool {
	f := c.fold
	return !c.ShareHour && f.rows > 1 && ((f.switches == 0 && earliest < f.from && latest > f.to) || (f.switches > 3 && f.switches*20 > f.rows))
}
