package engine

import (
	"agentsuite-provider/internal/broker/api"
	"agentsuite-provider/internal/broker/files"
	"agentsuite-provider/internal/broker/policy"
	"agentsuite-provider/internal/broker/services"
	"agentsuite-provider/internal/broker/store"
)

// AgentHandlers returns the operations of the agents' socket.
func (e *Engine) AgentHandlers() []Handler {
	docker := e.config.Docker
	return []Handler{
		onFiles(e, api.FileRead, files.Scope.Read),
		onFiles(e, api.FileList, files.Scope.List),
		onFiles(e, api.FileStat, files.Scope.Stat),
		onFiles(e, api.FileHash, files.Scope.Hash),
		onFiles(e, api.FileWrite, files.Scope.Write),
		onFiles(e, api.FilePatch, files.Scope.Patch),
		onFiles(e, api.FileMkdir, files.Scope.Mkdir),
		onFiles(e, api.FileCopy, files.Scope.Copy),
		onFiles(e, api.FileMove, files.Scope.Move),
		onFiles(e, api.FileRemove, files.Scope.Remove),
		onFiles(e, api.FileChmod, files.Scope.Chmod),
		onFiles(e, api.FileChown, files.Scope.Chown),

		listing(e, api.ServiceList, policy.Service, services.List, func(u api.Unit) string { return u.Name }),
		inspecting(e, api.ServiceStatus, policy.Service, services.Status),
		logging(e, api.ServiceLogs, policy.Service, services.Logs),
		changing(e, api.ServiceStart, policy.Service, services.Change),
		changing(e, api.ServiceStop, policy.Service, services.Change),
		changing(e, api.ServiceRestart, policy.Service, services.Change),
		changing(e, api.ServiceReload, policy.Service, services.Change),
		changing(e, api.ServiceEnable, policy.Service, services.Change),
		changing(e, api.ServiceDisable, policy.Service, services.Change),

		listing(e, api.ContainerList, policy.Container, docker.List, func(c api.Container) string { return c.Name }),
		inspecting(e, api.ContainerInspect, policy.Container, docker.Inspect),
		logging(e, api.ContainerLogs, policy.Container, docker.Logs),
		changing(e, api.ContainerStart, policy.Container, docker.Change),
		changing(e, api.ContainerStop, policy.Container, docker.Change),
		changing(e, api.ContainerRestart, policy.Container, docker.Change),

		handle(e, api.JobStart, e.startJob),
		handle(e, api.JobStatus, e.jobStatus),
		handle(e, api.JobOutput, e.jobOutput),
		handle(e, api.JobCancel, e.cancelJob),

		handle(e, api.GrantRequest, e.request),
		handle(e, api.GrantList, e.listGrants),
		handle(e, api.GrantRevoke, e.revoke),
		handle(e, api.PolicyShow, e.showPolicy),
	}
}

// OperatorHandlers returns the operations of the operators' socket.
func (e *Engine) OperatorHandlers() []Handler {
	return []Handler{
		handle(e, api.GrantList, asOperator(e.listGrants)),
		handle(e, api.GrantRevoke, asOperator(e.revoke)),
		handle(e, api.GrantRevokeAll, asOperator(e.revokeAll)),
		handle(e, api.GrantApprove, e.approve),
		handle(e, api.GrantDeny, e.deny),
		handle(e, api.PolicyShow, e.showPolicy),
		handle(e, api.PolicyReload, e.reload),
		handle(e, api.JournalUnknown, e.listUnknown),
		handle(e, api.JournalSettle, e.settle),
		handle(e, api.AuditList, func(_ caller, page api.Page) ([]api.Record, error) {
			return store.View(e.config.Store, func(tx store.Tx) ([]api.Record, error) { return tx.Records(page) })
		}),
	}
}
