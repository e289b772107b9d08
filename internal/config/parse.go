package config

import (
	"errors"
	"fmt"
	"math"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"muster/internal/base/invalid"
	"muster/internal/base/secret"
	"muster/internal/base/unit"
	"muster/internal/record/store"
	"muster/internal/replica/fleet"
	"muster/internal/step/size/autoscale"
	"muster/internal/traffic/wire"
	"muster/internal/traffic/workload"
)

var (
	poolName     = regexp.MustCompile(`^[A-Za-z0-9][\w.-]{0,62}$`)
	variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	sizePattern  = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?(?:([kmgt])(i?))?b?$`)
)

// CheckPoolName refuses a name that could not serve in a file name, a URL and
// a metric's label.
func CheckPoolName(name string) error {
	if !poolName.MatchString(name) {
		return invalid.Errorf("%q cannot name a pool; use up to 63 letters, digits, dots, dashes and underscores, starting with a letter or digit", name)
	}
	return nil
}

func isPort(text string) bool {
	_, err := strconv.ParseUint(text, 10, 16)
	return err == nil
}

func parseAny(text string) (string, error) { return text, nil }

func parseWorkload(text string) (string, error) {
	if text != workload.AgentName {
		return "", fmt.Errorf("%q is not a built-in workload; write agent, or name a file with trace", text)
	}
	return text, nil
}

func parsePrivilegedField(text string) (string, error) {
	if known := wire.PrivilegedFields(); text != "*" && !slices.Contains(known, text) {
		return "", fmt.Errorf("%q is not a privileged field; give * for all, or one of %s", text, strings.Join(known, ", "))
	}
	return text, nil
}

// parseAddress takes a bare port to mean loopback, the cautious reading.
func parseAddress(text string) (string, error) {
	if isPort(text) {
		return "127.0.0.1:" + text, nil
	}
	address := strings.TrimSuffix(strings.TrimPrefix(text, "http://"), "/")
	if _, port, err := net.SplitHostPort(address); err != nil || !isPort(port) {
		return "", fmt.Errorf("%q is not a host and a port; write it like 127.0.0.1:8080, or :8080 for every interface", text)
	}
	return address, nil
}

func parseStore(text string) (string, error) {
	if text == "" || store.IsPostgres(text) {
		secret.RegisterCommand([]string{text})
		return text, nil
	}
	return "", errors.New("it is not a postgres:// URL; leave it out for SQLite, whose folder --dir names")
}

// like returns a parser of the texts that match a pattern. refusal follows any other text.
func like(pattern, refusal string) func(string) (string, error) {
	shape := regexp.MustCompile(`^(?:` + pattern + `)?$`)
	return func(text string) (string, error) {
		if !shape.MatchString(text) {
			return "", fmt.Errorf("%q %s", text, refusal)
		}
		return text, nil
	}
}

var (
	parseDeployment = like(`([a-z0-9]([-a-z0-9]*[a-z0-9])?/)?[a-z0-9]([-.a-z0-9]*[a-z0-9])?`, "does not name a Deployment; write it like engine or llm/engine, in lower case")
	parseDevice     = like(`\d+|[A-Za-z][\w:/.-]*`, "is not a device's number or UUID; list them like 0,1,2,3")
	parseHostName   = like(`[\w.:\[\]-]+`, "is not a host name; write it like muster.example.com")
	portName        = regexp.MustCompile(`^[-a-z0-9]*[a-z][-a-z0-9]*$`)
)

func parseHost(text string) (string, error) { return parseHostName(strings.ToLower(text)) }

func parseContainerPort(text string) (string, error) {
	if text != "" && !portName.MatchString(text) && (!isPort(text) || strings.Trim(text, "0") == "") {
		return "", fmt.Errorf("%q is not a container's port; give its number, such as 8000, or its name, such as http", text)
	}
	return text, nil
}

func parseEndpoint(text string) (string, error) {
	if _, err := fleet.ParseHTTP(text); err != nil && text != "" {
		return "", fmt.Errorf("%w; write it like http://collector:4318", err)
	}
	return text, nil
}

func parseOrigin(text string) (string, error) {
	if text == "*" {
		return text, nil
	}
	u, err := fleet.ParseHTTP(text)
	if err != nil || strings.Trim(u.Path, "/") != "" {
		return "", fmt.Errorf("%q is not an origin; write it like https://chat.example.com, with no path", text)
	}
	return u.Scheme + "://" + strings.ToLower(u.Host), nil
}

func parseVariable(text string) (string, error) {
	if text != "" && !variableName.MatchString(text) {
		secret.Register(text) // most likely the key itself, and the flag parser repeats it
		return "", errors.New("it is not a variable's name; give the name alone, such as VLLM_API_KEY, and not the key")
	}
	return text, nil
}

func parseRange(text string) (autoscale.Range, error) {
	if strings.EqualFold(text, "off") || strings.EqualFold(text, "false") {
		return autoscale.Range{}, nil
	}
	low, high, _ := strings.Cut(strings.ReplaceAll(text, " ", ""), ":")
	least, lowErr := strconv.Atoi(low)
	most, highErr := strconv.Atoi(high)
	if lowErr != nil || highErr != nil || least < 0 || most < max(least, 1) || most > unit.MaxReplicas {
		return autoscale.Range{}, fmt.Errorf("%q is not MIN:MAX with MAX from 1 to %d and MIN no larger; write it like 2:8", text, unit.MaxReplicas)
	}
	return autoscale.Range{Min: least, Max: most}, nil
}

// parseSize reads MB as a million bytes, and MiB or a bare M as 2^20.
func parseSize(text string) (int64, error) {
	lower := strings.ToLower(text)
	if parts := sizePattern.FindStringSubmatch(lower); parts != nil {
		bytes, _ := strconv.ParseFloat(parts[1], 64) // too large a number fails the range below
		if parts[2] != "" {
			base := 1024.0
			if parts[3] == "" && strings.HasSuffix(lower, "b") {
				base = 1000
			}
			bytes *= math.Pow(base, float64(strings.Index("kmgt", parts[2])+1))
		}
		if bytes >= 1000 && bytes <= 1<<50 {
			return int64(bytes), nil
		}
	}
	return 0, fmt.Errorf("%q is not a size of 1kB or more; write it like 512KiB, 64MB or 2GiB", text)
}

func formatSize(bytes int64) string {
	for _, unit := range []struct {
		bytes int64
		name  string
	}{{1 << 30, "GiB"}, {1e9, "GB"}, {1 << 20, "MiB"}, {1e6, "MB"}, {1 << 10, "KiB"}, {1e3, "kB"}} {
		if bytes > 0 && bytes%unit.bytes == 0 {
			return strconv.FormatInt(bytes/unit.bytes, 10) + unit.name
		}
	}
	return strconv.FormatInt(bytes, 10) + "B"
}
