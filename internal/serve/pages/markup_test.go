package pages

import (
	"encoding"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"muster/internal/base/secret"
	"muster/internal/config"
	"muster/internal/record/change"
	"muster/internal/record/store"
	"muster/internal/replica/pool"
	"muster/internal/step/drain"
	"muster/internal/step/drill"
	"muster/internal/step/drill/check"
	"muster/internal/step/measure"
	"muster/internal/step/size"
	"muster/internal/step/size/autoscale"
)

const markup = "\"'><xss a=1>&lt;[link](javascript:x) **bold** `code` | cell\n# heading\n- item \x1b]0;title\a\x1b[2J\r\u202e"

// plant puts text in every string of a value, with one element in each list.
func plant[T any](text string) (value T) {
	inside := map[reflect.Type]int{} // so that a type that holds itself comes to an end
	var fill func(v reflect.Value)
	fill = func(v reflect.Value) {
		if kind := v.Kind(); (kind == reflect.Pointer || kind == reflect.Slice) && inside[v.Type()] > 0 {
			return
		}
		inside[v.Type()]++
		defer func() { inside[v.Type()]-- }()
		switch v.Kind() {
		case reflect.String:
			v.SetString(text)
		case reflect.Pointer:
			v.Set(reflect.New(v.Type().Elem()))
			fill(v.Elem())
		case reflect.Slice:
			if _, packed := v.Interface().(encoding.TextMarshaler); !packed && v.Type().Elem().Kind() != reflect.Uint8 {
				v.Set(reflect.MakeSlice(v.Type(), 1, 1))
				fill(v.Index(0))
			}
		case reflect.Struct:
			for _, field := range v.Fields() {
				if field.CanSet() {
					fill(field)
				}
			}
		}
	}
	fill(reflect.ValueOf(&value).Elem())
	return value
}

// plantedHistory has text wherever a person or an engine could put it.
func plantedHistory(t *testing.T, pool, text string) *history {
	h := newHistory(t)
	for kind, data := range artifactsWith(text) {
		e := must(h.Store.Append(t.Context(), store.Entry{
			Pool: pool, Kind: kind, Actor: store.Actor{Credential: "ci", Declared: text}, Why: text, Summary: text, Data: store.Encode(data),
		}))
		if render := renderers[kind]; render != nil {
			must(render(e)) // else the plain facts would be tested in its place
		}
	}
	return h
}

func artifactsWith(text string) map[store.Kind]any {
	m := plant[measure.Measurement](text)
	m.Target = target
	return map[store.Kind]any{
		store.KindMeasurement: m, store.KindSizing: plant[size.Sizing](text), store.KindConfiguration: plant[config.InForce](text),
		store.KindChange: plant[drain.ChangeReport](text), store.KindDrain: plant[drain.DrainReport](text), store.KindDeploy: plant[drain.DeployReport](text),
		store.KindDrill: plant[drill.Report](text), store.KindHealth: plant[pool.Event](text), store.KindNote: map[string]string{text: text},
		store.KindCheck: plant[check.Report](text), store.KindAutoscale: plant[autoscale.Decision](text),
	}
}

func TestMarkupStaysText(t *testing.T) {
	for kind := range renderers {
		if artifactsWith("")[kind] == nil {
			t.Errorf("add the kind %s to artifactsWith", kind)
		}
	}
	h, dir := plantedHistory(t, markup, markup), t.TempDir()
	h.export(dir, false)
	outputs := readFolder(t, dir)
	viewer := plant[Viewer](markup)
	viewer.Scopes = operator.Scopes
	live, form := plant[Dashboard](markup), plant[ChangeForm](markup)
	form.Action = change.Drain
	for name, page := range map[string]Page{
		"thread": must(h.Thread(t.Context(), store.Query{Limit: 50})), "search": must(h.Thread(t.Context(), store.Query{Text: markup, Actor: markup, Limit: 1})),
		"entry": must(h.Entry(t.Context(), 1)), "dashboard": live, "form": form, "change": plant[Change](markup),
		"problem": plant[Problem](markup), "sign-in": plant[SignIn](markup),
	} {
		outputs[name+".html"] = string(must(Render(page, viewer)))
	}
	for e, err := range h.All(t.Context(), store.Query{}) {
		outputs[string(e.Kind)+".txt"] = Text(must(e, err))
	}

	active := map[string]*regexp.Regexp{
		"html": regexp.MustCompile(`<xss|"'>|ZgotmplZ`),
		"md":   regexp.MustCompile("<xss|[^;]&lt;\\[|\\[link\\]|\\*\\*bold|`code`|\\| cell|(?m:^(> )?(# heading|- item))|[\x1b\a\r\u202e]"),
		"txt":  regexp.MustCompile("[\x1b\a\r\u202e]|(?m:^# heading)"),
	}
	for name, output := range outputs {
		pattern := active[name[strings.LastIndex(name, ".")+1:]]
		if pattern == nil {
			continue
		}
		if found := pattern.FindString(output); found != "" || !strings.Contains(output, "xss a=1") {
			t.Errorf("%s has the markup %q, or lost its text", name, found)
		}
	}
}

func TestAPlantedSecretIsInNoFormAndAnAddressInNoPublicOne(t *testing.T) {
	secret.Register("planted-engine-key")
	h := plantedHistory(t, "chat", "CUDA_DEVICE=planted-env /planted-dir/run --api-key planted-flag at http://u:planted-pass@10.9.8.7 said planted-engine-key")
	for public, leak := range map[bool]*regexp.Regexp{
		true:  regexp.MustCompile(`planted-\w+|10\.9\.8\.7`),
		false: regexp.MustCompile(`planted-(flag|pass|engine)`),
	} {
		dir := t.TempDir()
		h.export(dir, public)
		outputs := readFolder(t, dir)
		outputs["served"] = h.html(store.Query{})
		for name, output := range outputs {
			if found := leak.FindString(output); found != "" {
				t.Errorf("%s (public: %v) holds %q", name, public, found)
			}
		}
		if !public {
			wantAll(t, outputs["index.html"], "planted-dir", "10.9.8.7")
		}
	}
}
