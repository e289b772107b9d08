// Package e2e tests muster's promises from outside: the built binary, real
// processes and sockets, real engines and the clients that people use.
package e2e
