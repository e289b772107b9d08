package config

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// Masked stands where a secret was.
const Masked = "***"

const (
	// A shorter value would match ordinary words and numbers.
	minSecretLength = 6
	maxSecrets      = 1024

	// secretName matches api-key, HF_TOKEN and dbPassword, but not max-tokens,
	// tokenizer or api-key-file.
	secretName = `(?:[\w.-]*(?:api_?key|token|secret|password|passwd|passphrase|credentials?)|(?:[\w.-]*[_.-])?(?:key|auth|authorization|pass))`
	quoted     = `"(?:[^"\\\n]|\\.)*"|'[^'\n]*'`
)

var (
	secretFlag  = regexp.MustCompile(`(?i)^--?` + secretName + `$`)
	secretGiven = regexp.MustCompile(`(?is)^-{0,2}` + secretName + `=(.+)$`)
	// vLLM's --api-key takes any number of keys.
	keyListFlag = regexp.MustCompile(`(?i)^--api[-_]keys?$`)

	// Each pattern's only group is the secret.
	urlPatterns = []*regexp.Regexp{
		regexp.MustCompile(`://[^\s/:@]*:([^\s/]+)@`),
		regexp.MustCompile(`(?i)\bhttps?://([^\s/:@]+)@`),
		regexp.MustCompile(`(?i)[?&](?:` + secretName + `|sig|[\w-]*signature)=([^\s&"']+)`),
	}
	textPatterns = slices.Concat(urlPatterns, []*regexp.Regexp{
		regexp.MustCompile(`(?i)\b(?:bearer|authorization:\s*basic)\s+([\w.~+/=-]{8,})`),
		regexp.MustCompile(`(?i)\b(?:x-)?api[-_]key:\s*([^\s"']+)`),
		regexp.MustCompile(`(?i)\b` + secretName + `=(` + quoted + `|\[[^\]\n]*\]|[^\s&"']+)`),
		regexp.MustCompile(`(?i)(?:^|[\s"'])--` + secretName + `[ \t]+(` + quoted + `|[^\s"'-][^\s"']*)`),
		regexp.MustCompile(`(?i)["']` + secretName + `["']\s*:\s*\[?["']([^"'\n]+)["']`),
		regexp.MustCompile(`\b((?:mst_|hf_|gh[pousr]_|github_pat_|nvapi-|sk-)[\w-]{16,}|AKIA[A-Z\d]{16})`),
	})
)

// known is process-wide, because a key read in one place can come back in any
// engine's log or error.
var known struct {
	sync.RWMutex
	values   []string // oldest first
	replacer *strings.Replacer
}

// RegisterSecret makes every Mask function hide value from now on, wherever it
// appears. Values under six characters are hidden only next to a telling name.
func RegisterSecret(value string) {
	known.Lock()
	defer known.Unlock()
	if len(value) < minSecretLength || slices.Contains(known.values, value) {
		return
	}
	known.values = append(known.values[max(0, len(known.values)+1-maxSecrets):], value)
	var pairs []string
	longestFirst := func(a, b string) int { return cmp.Compare(len(b), len(a)) }
	for _, secret := range slices.SortedFunc(slices.Values(known.values), longestFirst) {
		pairs = append(pairs, secret, Masked)
	}
	known.replacer = strings.NewReplacer(pairs...)
}

// RegisterCommand registers the secrets that MaskCommand finds in argv, so
// that they stay hidden when the engine prints its own arguments.
func RegisterCommand(argv []string) { maskCommand(argv, RegisterSecret) }

// MaskCommand returns a copy of argv with its secrets hidden: the values of
// flags such as --api-key, of variables such as HF_TOKEN, and all that MaskText hides.
func MaskCommand(argv []string) []string {
	masked := maskCommand(argv, func(string) {})
	for i, arg := range masked {
		masked[i] = maskKnown(arg)
	}
	return masked
}

func maskCommand(argv []string, found func(secret string)) []string {
	masked := slices.Clone(argv)
	inKeyList := false
	for i, arg := range argv {
		inKeyList = inKeyList && !strings.HasPrefix(arg, "-")
		afterFlag := i > 0 && secretFlag.MatchString(argv[i-1]) && !strings.HasPrefix(arg, "--")
		switch given := secretGiven.FindStringSubmatch(arg); {
		case afterFlag || inKeyList:
			inKeyList = inKeyList || keyListFlag.MatchString(argv[i-1])
			masked[i] = hide(arg, found)
		case given != nil:
			masked[i] = strings.TrimSuffix(arg, given[1]) + hide(given[1], found)
		default:
			masked[i] = maskPatterns(arg, textPatterns, found)
		}
	}
	return masked
}

func hide(secret string, found func(string)) string {
	found(strings.Trim(secret, `"'`))
	return Masked
}

// MaskText hides registered secrets, and what looks like a secret, in free
// text such as a log, an error or a shell command.
func MaskText(text string) string {
	return maskPatterns(maskKnown(text), textPatterns, func(string) {})
}

// MaskURL hides a URL's password and secret query parameters. It also takes
// what is not quite a URL, such as PostgreSQL's "host=h password=p".
func MaskURL(url string) string { return MaskText(url) }

func maskKnown(text string) string {
	known.RLock()
	defer known.RUnlock()
	if known.replacer == nil {
		return text
	}
	return known.replacer.Replace(text)
}

func maskPatterns(text string, patterns []*regexp.Regexp, found func(string)) string {
	for _, pattern := range patterns {
		matches := pattern.FindAllStringSubmatchIndex(text, -1)
		if matches == nil {
			continue
		}
		var out strings.Builder
		end := 0
		for _, m := range matches {
			out.WriteString(text[end:m[2]])
			out.WriteString(hide(text[m[2]:m[3]], found))
			end = m[3]
		}
		text = out.String() + text[end:]
	}
	return text
}
