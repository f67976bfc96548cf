import org.apache.hadoop.fs.FsShell;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.util.ToolRunner;
import org.apache.hadoop.yarn.api.records.ApplicationId;
import org.apache.hadoop.yarn.api.records.ApplicationSubmissionContext;
import org.apache.hadoop.yarn.api.records.ContainerLaunchContext;
import org.apache.hadoop.yarn.api.records.FinalApplicationStatus;
import org.apache.hadoop.yarn.api.records.Priority;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.api.records.YarnApplicationAttemptState;
import org.apache.hadoop.yarn.client.api.AMRMClient;
import org.apache.hadoop.yarn.client.api.AMRMClient.ContainerRequest;
import org.apache.hadoop.yarn.client.api.NMClient;
import org.apache.hadoop.yarn.client.api.YarnClient;
import org.apache.hadoop.yarn.client.cli.RMAdminCLI;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.util.Records;

/** Does what the tests' short-lived JVMs do, so that the classes it loads can be archived for them. */
public final class Rehearsal {
  public static void main(String[] arguments) throws Exception {
    YarnConfiguration configuration = new YarnConfiguration();
    ToolRunner.run(new RMAdminCLI(configuration), new String[] {"-getServiceState", "rm1"});
    ToolRunner.run(configuration, new FsShell(), new String[] {"-put", "-f", "-", "rehearsal"});

    YarnClient client = YarnClient.createYarnClient();
    client.init(configuration);
    client.start();
    ApplicationSubmissionContext context = client.createApplication().getApplicationSubmissionContext();
    context.setUnmanagedAM(true);
    context.setAMContainerSpec(Records.newRecord(ContainerLaunchContext.class));
    ApplicationId id = client.submitApplication(context);
    while (client.getApplicationAttempts(id).stream()
        .noneMatch(attempt -> attempt.getYarnApplicationAttemptState() == YarnApplicationAttemptState.LAUNCHED)) {
      Thread.sleep(100);
    }
    UserGroupInformation.getCurrentUser().addToken(client.getAMRMToken(id));

    NMClient.createNMClient().init(configuration);
    AMRMClient<ContainerRequest> manager = AMRMClient.createAMRMClient();
    manager.init(configuration);
    manager.start();
    manager.registerApplicationMaster("", -1, "");
    manager.addContainerRequest(new ContainerRequest(Resource.newInstance(128, 1), null, null, Priority.newInstance(0)));
    while (manager.allocate(0).getAllocatedContainers().isEmpty()) {
      Thread.sleep(100);
    }
    manager.unregisterApplicationMaster(FinalApplicationStatus.SUCCEEDED, "", "");
    System.exit(0);
  }
}
