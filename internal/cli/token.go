package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"muster/internal/base/invalid"
	"muster/internal/base/printable"
	"muster/internal/record/store"
	"muster/internal/serve/api"
	"muster/internal/step/route/keys"
)

func newTokenCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{Use: "token", Short: "Create, list and revoke API keys and admin tokens"}
	cmd.AddCommand(newTokenCreateCommand(app), newTokenListCommand(app), newTokenRevokeCommand(app))
	return cmd
}

func newTokenCreateCommand(app *app) *cobra.Command {
	var grant keys.Grant
	var scopes []string
	cmd := &cobra.Command{
		Use:   "create NAME --scope SCOPE",
		Short: "Create a token, and show it once",
		Long: `Creates a token and prints it. Only its hash is stored. --pool confines it to one pool.

  infer     send inference requests. Once such a key exists, every request needs one
  metrics   scrape /metrics
  read      also see the dashboard, the thread and the status
  operate   also drain, resume, remove, scale, roll back, drill and write notes
  admin     everything: set a replica's command, add one by URL, manage tokens`,
		Example: `  muster token create chat-app --scope infer --priority 10 --rate 600/min
  muster token create on-call --scope operate --expires 30d`,
		Args: namedArgs("NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("expires") && grant.ExpiresIn == 0 {
				return invalid.Errorf("--expires needs a time above zero; leave it out for a token that lasts until it is revoked")
			}
			grant.Name, grant.Pool = args[0], app.pool
			for _, scope := range scopes {
				grant.Scopes = append(grant.Scopes, keys.Scope(strings.ToLower(strings.TrimSpace(scope))))
			}
			return app.withRecords(cmd.Context(), func(r records) error {
				issued, err := r.CreateToken(cmd.Context(), api.TokenRequest{By: app.by(), Grant: grant})
				if err != nil {
					return err
				}
				app.progress("Created %s, with the scope %s. Keep the token now: it cannot be shown again.", issued.Name, keys.JoinScopes(issued.Scopes))
				if slices.Contains(issued.Scopes, keys.Infer) {
					app.progress("Inference now needs a key, unless the server runs with --allow-anonymous.")
				}
				return app.print(issued, func(w io.Writer) { fmt.Fprintln(w, printable.Line(issued.Secret)) })
			})
		},
	}
	cmd.Flags().StringSliceVar(&scopes, "scope", nil, "what it may do: `scopes` among "+keys.JoinScopes(keys.Scopes()))
	cmd.Flags().Var(&grant.ExpiresIn, "expires", "`time` after which it stops working, such as 12h or 30d")
	cmd.Flags().IntVar(&grant.Priority, "priority", 0, "`number` that orders waiting requests, the higher first")
	cmd.Flags().IntVar(&grant.Concurrency, "concurrency", 0, "largest `number` of its requests at once")
	cmd.Flags().Var(&grant.Rate, "rate", "highest `rate` of its requests, such as 600/min")
	return cmd
}

func newTokenListCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "List the tokens, without their secrets",
		Args:  namedArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return app.withRecords(cmd.Context(), func(r records) error {
				tokens, err := r.Tokens(cmd.Context())
				if err != nil {
					return err
				}
				var rows [][]string
				for _, t := range tokens {
					limits := cmp.Or(strings.Join(keys.Limits(t), ", "), "-")
					rows = append(rows, []string{t.Name, keys.JoinScopes(t.Scopes), cmp.Or(t.Pool, "all"), limits, t.Created.Local().Format(time.DateOnly), tokenState(t)})
				}
				return app.print(api.TokenList{Tokens: append([]store.Token{}, tokens...)}, func(w io.Writer) {
					app.table(w, []string{"NAME", "SCOPES", "POOL", "LIMITS", "CREATED", "STATE"}, rows)
				})
			})
		},
	}
}

func tokenState(t store.Token) string {
	const layout = "2006-01-02 15:04 MST"
	switch {
	case !t.Revoked.IsZero():
		return "revoked " + t.Revoked.Local().Format(layout)
	case t.Expires.IsZero():
		return "active"
	case time.Now().Before(t.Expires):
		return "active until " + t.Expires.Local().Format(layout)
	}
	return "expired " + t.Expires.Local().Format(layout)
}

func newTokenRevokeCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:   "revoke NAME",
		Short: "Revoke a token, with effect at once",
		Args:  namedArgs("NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return app.withExistingRecords(cmd.Context(), func(r records) error {
				token, err := r.RevokeToken(cmd.Context(), app.by(), args[0])
				if err != nil {
					return err
				}
				return app.print(token, func(w io.Writer) { fmt.Fprintf(w, "Revoked %s.\n", printable.Line(token.Name)) })
			})
		},
	}
}
