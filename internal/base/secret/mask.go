// Package secret recognises secrets in commands and text, and hides them.
package secret

import (
	"bytes"
	"cmp"
	"errors"
	"iter"
	"regexp"
	"slices"
	"strings"
	"sync"

	"muster/internal/base/printable"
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

	// A short option, which a flag such as --no-auth does not take as its value.
	shortFlag = regexp.MustCompile(`^(--|-\w{1,4}$)`)

	// What follows sh -c is a script, in which a value ends at the first space.
	scriptFlag = regexp.MustCompile(`^-[a-z]{0,3}c$`)
	// Elsewhere -p is a port, and -u a user and a group.
	takesPassword = regexp.MustCompile(`\b(?:sshpass$|(?:docker|podman) login\b)`)
	runsCurl      = regexp.MustCompile(`\bcurl `)
	userFlag      = regexp.MustCompile(`^(?:-[a-zA-Z]*u|--user)$`)

	nameWords   = []string{"key", "token", "secret", "pass", "credential", "auth", "sig"}
	urlPatterns = []pattern{
		{regexp.MustCompile(`://[^\s/:@]*:([^\s/]+)@`), "@", []string{"://"}},
		{regexp.MustCompile(`(?i)\bhttps?://([^\s/:@]+)@`), "@", []string{"://"}},
		{regexp.MustCompile(`(?i)[?&](?:` + secretName + `|sig|[\w-]*signature)=([^\s&"']+)`), "?", nameWords},
	}
	textPatterns = slices.Concat(urlPatterns, []pattern{
		{regexp.MustCompile(`(?i)\b(?:bearer|authorization:\s*(?:basic|token|api-?key))\s+([\w.~+/=-]{8,})`), "", []string{"bearer", "authorization:"}},
		{regexp.MustCompile(`(?i)\b(?:(?:x-)?api[-_]key|x-(?:[a-z]+-)*(?:token|key|secret)|private-token):\s*([^\s"']+)`), ":", []string{"key:", "-token:", "-secret:"}},
		{regexp.MustCompile(`\bcurl\s(?:[^\n]*?\s)?(?:-[a-zA-Z]*u|--user)[ =]?["']?[^\s:"']*:([^\s"']+)`), ":", []string{"curl"}},
		{regexp.MustCompile(`\b(?:sshpass|(?:docker|podman) login[^\n;&|]*?) -p ?(` + quoted + `|[^\s"']+)`), " -p", []string{"sshpass", " login"}},
		{regexp.MustCompile(`(?i)\b` + secretName + `=(` + quoted + `|\[[^\]\n]*\]|[^\s&"']+)`), "=", withSuffix(nameEnds, "=")},
		{regexp.MustCompile(`(?i)(?:^|[\s"'])--` + secretName + `[ \t]+(` + quoted + `|[^\s"'-][^\s"']*)`), "--", nameWords},
		{regexp.MustCompile(`(?i)["']` + secretName + `["']\s*:\s*\[?["']([^"'\n]+)["']`), ":", slices.Concat(withSuffix(nameEnds, `"`), withSuffix(nameEnds, "'"))},
		{regexp.MustCompile(`\b((?:mst_|hf_|gh[pousr]_|github_pat_|nvapi-|sk-)[\w-]{16,}|AKIA[A-Z\d]{16})`), "",
			[]string{"mst_", "hf_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "nvapi-", "sk-", "akia"}},
	})
	nameEnds = []string{"key", "token", "secret", "password", "passwd", "passphrase", "pass", "credential", "credentials", "auth", "authorization"}

	// prose follows a flag's name in a message, as in "--api-key is wrong".
	prose = []string{"and", "does", "flag", "for", "if", "in", "is", "must", "needs", "of", "on", "or", "that", "to", "was", "with"}
)

// pattern finds one shape of secret, which is its expression's only group.
// Text can match only if, in lower case, it holds mark and one of words. That
// test is far cheaper, and an engine's log runs to megabytes.
type pattern struct {
	*regexp.Regexp
	mark  string
	words []string
}

func withSuffix(words []string, suffix string) (longer []string) {
	for _, word := range words {
		longer = append(longer, word+suffix)
	}
	return longer
}

// known is process-wide, because a key read in one place can come back in any
// engine's log or error.
var known struct {
	sync.RWMutex
	values   []string // oldest first
	replacer *strings.Replacer
}

// Register makes every Mask function hide value from now on, wherever it
// appears. Values under six characters are hidden only next to a telling name.
func Register(value string) {
	known.Lock()
	defer known.Unlock()
	if value == "" || strings.Contains(value, Masked) || slices.Contains(known.values, value) {
		return
	}
	known.values = append(known.values[max(0, len(known.values)+1-maxSecrets):], value)
	var pairs []string
	longestFirst := func(a, b string) int { return cmp.Compare(len(b), len(a)) }
	for _, secret := range slices.SortedFunc(slices.Values(known.values), longestFirst) {
		if len(secret) >= minSecretLength {
			pairs = append(pairs, secret, Masked)
		}
	}
	known.replacer = strings.NewReplacer(pairs...)
}

// RegisterCommand registers the secrets that MaskCommand finds in argv, so
// that they stay hidden when the engine prints its own arguments.
func RegisterCommand(argv []string) { maskCommand(argv, register) }

func register(secret string) string {
	Register(strings.Trim(secret, `"'`))
	return Masked
}

func hide(string) string { return Masked }

// Known lists the registered secrets.
func Known() []string {
	known.RLock()
	defer known.RUnlock()
	return slices.Clone(known.values)
}

// Spans yields the start and the end of each registered secret in text.
func Spans(text []byte) iter.Seq2[int, int] {
	return func(yield func(start, end int) bool) {
		for _, secret := range Known() {
			for end := 0; len(secret) >= minSecretLength; {
				i := bytes.Index(text[end:], []byte(secret))
				if i < 0 {
					break
				}
				if end += i + len(secret); !yield(end-len(secret), end) {
					return
				}
			}
		}
	}
}

// Replace is MaskCommand with other text than Masked. That text must
// start with Masked, and hold no space or quote.
func Replace(argv []string, with func(secret string) string) []string {
	replaced := maskCommand(argv, func(secret string) string {
		bare := strings.Trim(secret, `"'`)
		if bare == "" || strings.HasPrefix(bare, Masked) {
			return secret
		}
		return strings.Replace(secret, bare, with(bare), 1)
	})
	for _, secret := range Known() {
		for i, arg := range replaced {
			if len(secret) >= minSecretLength && strings.Contains(arg, secret) {
				replaced[i] = strings.ReplaceAll(arg, secret, with(secret))
			}
		}
	}
	return replaced
}

// CheckUnsealed refuses to run a command that holds a secret which could not be unsealed.
func CheckUnsealed(argv []string) error {
	if slices.ContainsFunc(argv, func(arg string) bool { return strings.Contains(arg, Masked+"[") }) {
		return errors.New("its command holds a secret that was sealed with a key which this state folder lacks; copy secret-keys/ from the folder " +
			"that stored it, or restart muster with that secret in any environment variable, or deploy the command again")
	}
	return nil
}

// MaskCommand returns a copy of argv with its secrets hidden: the values of
// flags such as --api-key, of variables such as HF_TOKEN, and all that MaskText hides.
func MaskCommand(argv []string) []string {
	masked := maskCommand(argv, hide)
	for i, arg := range masked {
		masked[i] = maskKnown(arg)
	}
	return masked
}

func maskCommand(argv []string, replace func(secret string) string) []string {
	masked := slices.Clone(argv)
	inKeyList := false
	for i, arg := range argv {
		inKeyList = inKeyList && !strings.HasPrefix(arg, "-") && !strings.Contains(arg, "{port}")
		afterFlag := i > 0 && secretFlag.MatchString(argv[i-1]) && !shortFlag.MatchString(arg)
		switch given := secretGiven.FindStringSubmatch(arg); {
		case afterFlag || inKeyList:
			inKeyList = inKeyList || keyListFlag.MatchString(argv[i-1])
			masked[i] = replace(arg)
		case i > 0 && argv[i-1] == "-p" && takesPassword.MatchString(strings.Join(argv[:i-1], " ")):
			masked[i] = replace(arg)
		case i > 0 && userFlag.MatchString(argv[i-1]) && strings.Contains(arg, ":") && runsCurl.MatchString(strings.Join(argv[:i], " ")):
			user, password, _ := strings.Cut(arg, ":")
			masked[i] = user + ":" + replace(password)
		case given != nil && (i == 0 || !scriptFlag.MatchString(argv[i-1])):
			masked[i] = strings.TrimSuffix(arg, given[1]) + replace(given[1])
		default:
			masked[i] = maskPatterns(arg, textPatterns, replace)
		}
	}
	return masked
}

// MaskText hides registered secrets, and what looks like a secret, in free
// text such as a log, an error or a shell command.
func MaskText(text string) string {
	return maskPatterns(maskKnown(text), textPatterns, hide)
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

func maskPatterns(text string, patterns []pattern, replace func(string) string) string {
	lower := strings.ToLower(text)
	holds := func(word string) bool { return strings.Contains(lower, word) }
	for _, p := range patterns {
		if !holds(p.mark) || !slices.ContainsFunc(p.words, holds) {
			continue
		}
		var out strings.Builder
		end := 0
		for _, m := range p.FindAllStringSubmatchIndex(text, -1) {
			if secret := text[m[2]:m[3]]; strings.HasPrefix(secret, Masked) || p.mark == "--" && slices.Contains(prose, secret) {
				continue
			}
			out.WriteString(text[end:m[2]])
			out.WriteString(replace(text[m[2]:m[3]]))
			end = m[3]
		}
		text = out.String() + text[end:]
	}
	return text
}

// ShowCommand writes argv as one masked, printable line.
func ShowCommand(argv []string) string { return printable.Line(printable.Command(MaskCommand(argv))) }
