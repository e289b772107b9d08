package store

import (
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// narrowSalt starts the salt of an entry whose public form was made by
// published. Format 1 also holds entries whose public form quotes commands and
// logs; their salts are base32, which has no 0.
const narrowSalt = "0"

// published is the entry's public form. Of what muster wrote it keeps numbers,
// times and the text in publicFields, so a new field is private until it is
// listed there. The form is fixed when the entry is written, so that the chain can cover it.
func (e Entry) published() Entry {
	if len(e.Data) > 0 {
		e.Data = appendPublic(nil, string(e.Kind), gjson.ParseBytes(e.Data), gjson.Result{})
	}
	if e.Actor.Credential == Muster.Credential {
		e.Why = "" // muster's reasons are evidence: errors and log lines
	}
	e.Actor.Declared, e.Why, e.Summary = PublicText(e.Actor.Declared), PublicText(e.Why), e.publicSummary()
	return e
}

// narrowed withholds, from a public form that was sealed wider, what published leaves out.
func (e Entry) narrowed() Entry {
	narrow := e.published()
	if narrow.contentDigest() != e.contentDigest() {
		narrow.Seal.Salt = "" // with it, the sealed digest would confirm a guess
		narrow.Seal.Withheld = narrow.contentDigest()
	}
	return narrow
}

// A rule returns what may be published of a field's text, given the object that holds it.
type rule func(text string, object gjson.Result) string

func ifLike(pattern string) rule {
	shape := regexp.MustCompile(`^(?:` + pattern + `)$`)
	return func(text string, _ gjson.Result) string {
		if shape.MatchString(text) {
			return text
		}
		return hiddenValue
	}
}

var (
	// word is for a field that holds one of muster's own constants.
	word = ifLike(`[a-z][a-z0-9 ,_-]{0,40}`)
	// replicaName passes the names that muster gives. A Pod's or a host's is private.
	replicaName = ifLike(`[a-z]\d+`)
	versionID   = ifLike(`[0-9a-f]{8}`)
	// amounts is for settings such as on, 30s, 120/min, 2:8 and ttft=2s,tpot=80ms.
	amounts = ifLike(`on|off|(?:(?:ttft=|tpot=|e2e=|p)?(?:\d+(?:\.\d+)?[a-zA-Zµ%]{0,3})+(?:/\w{1,4}|:\d+)?(?:[, ]+|$))+`)
)

// ownWords is for text that muster composes from figures and from names that people chose.
func ownWords(text string, _ gjson.Result) string { return PublicText(text) }

// baseName is for a model or a file, which may be named by its path.
func baseName(text string, _ gjson.Result) string { return PublicText(path.Base(text)) }

func settingValue(text string, setting gjson.Result) string {
	switch key := setting.Get("key").Str; {
	case setting.Get("private").Bool():
		return hiddenValue
	case key == "policy":
		return word(text, setting)
	case key == "model" || key == "alias":
		return baseName(text, setting)
	}
	return amounts(text, setting)
}

func settingOrigin(text string, setting gjson.Result) string {
	if setting.Get("source").Str == "artifact" {
		return PublicText(text)
	}
	return hiddenValue
}

// publicFields maps a kind of entry and a field's path, without list indexes, to its rule.
var publicFields = func() map[string]rule {
	rules := map[string]rule{}
	add := func(r rule, paths string) {
		for field := range strings.FieldsSeq(paths) {
			rules[field] = r
		}
	}
	add(word, `measurement.session_limit.binds measurement.session_limit.idle_misses.limit sizing.session_replay.idle_misses.limit
		measurement.confidence measurement.binding measurement.engine.kind
		sizing.measurement.label sizing.autoscaling.verdict
		configuration.settings.key configuration.settings.source configuration.changes.key
		drain.cause change.action change.drains.cause deploy.action deploy.result deploy.canary.verdict deploy.drains.cause
		drill.scenarios.name drill.scenarios.status drill.scenarios.previous.status drill.scenarios.problems.outcome drill.scenarios.timeline.marks.label
		check.findings.check check.findings.level health.kind autoscale.reason token.action token.token.scopes`)
	add(replicaName, `measurement.replica drain.replica change.started.replica change.drains.replica
		deploy.canary.replica deploy.started.replica deploy.drains.replica
		drill.scenarios.replica drill.scenarios.problems.replica check.findings.replica health.replica`)
	add(ownWords, `sizing.sum sizing.autoscaling.reason sizing.demand.format autoscale.sum drill.pool drill.workload
		configuration.settings.pool configuration.changes.pool token.token.name token.token.pool`)
	add(baseName, `measurement.engine.model measurement.workload.trace sizing.demand.source`)
	add(versionID, `measurement.version deploy.from.id deploy.to.id`)
	add(amounts, `measurement.target sizing.measurement.target drill.target
		sizing.targets.target sizing.session_replay.idle_misses.reachable measurement.session_limit.idle_misses.reachable`)
	add(ifLike(`[\w.+-]{1,40}`), `measurement.engine.version`)
	add(ifLike(`/v1/[a-z/]+`), `measurement.workload.path`)
	add(settingValue, `configuration.settings.value configuration.changes.from configuration.changes.to`)
	add(settingOrigin, `configuration.settings.where`)
	return rules
}()

var fieldName = regexp.MustCompile(`^[a-z][a-z0-9_]*$`)

// appendPublic writes the value at a path, which lies in object. It keeps the
// value's shape, so that it still decodes into its producer's type.
func appendPublic(out []byte, at string, value, object gjson.Result) []byte {
	var members []string
	switch {
	case value.IsObject():
		for name, inner := range value.ForEach {
			if fieldName.MatchString(name.Str) { // any other is a map's key, such as an address
				members = append(members, string(appendPublic([]byte(name.Raw+":"), at+"."+name.Str, inner, value)))
			}
		}
		return append(out, "{"+strings.Join(members, ",")+"}"...)
	case value.IsArray():
		for _, inner := range value.ForEach {
			members = append(members, string(appendPublic(nil, at, inner, object)))
		}
		members = slices.CompactFunc(members, func(a, b string) bool { return a == b && a == `"`+hiddenValue+`"` })
		return append(out, "["+strings.Join(members, ",")+"]"...)
	case value.Type != gjson.String || value.Str == "":
		return append(out, value.Raw...)
	case publicFields[at] != nil:
		return appendString(out, publicFields[at](value.Str, object))
	}
	if _, err := time.Parse(time.RFC3339, value.Str); err == nil {
		return append(out, value.Raw...)
	}
	return appendString(out, hiddenValue)
}
