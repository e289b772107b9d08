package route

// Leave has each client's connection end with its next answer, so that the client comes
// to whichever process accepts connections by then. Leave(false) undoes that.
func (r *Router) Leave(leaving bool) { r.server.Leave(leaving) }

// Connections counts the clients' open connections.
func (r *Router) Connections() int { return r.server.Connections() }
